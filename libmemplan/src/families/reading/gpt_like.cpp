#include "families/reading/gpt_like.h"

namespace memplan {

Architecture read_gpt_like(const ConfigReader& config, const OwnKeys& keys, const ConfigDefaults& defaults) {
  const auto size = [&](std::string_view common, std::string_view own, std::int64_t fallback, std::int64_t limit) {
    return config.size(config.has(common) ? common : own, fallback, limit);
  };
  Architecture model;
  model.vocab_size = config.size("vocab_size", defaults.vocab_size, most::vocabulary);
  model.hidden_size = size("hidden_size", keys.hidden_size, defaults.hidden_size, most::hidden);
  model.layers = static_cast<int>(size("num_hidden_layers", keys.layers, defaults.layers, most::layers));
  model.heads = model.kv_heads = size("num_attention_heads", keys.heads, defaults.heads, most::heads);
  model.max_positions = size("max_position_embeddings", keys.max_positions, defaults.max_positions, most::vocabulary);
  const std::int64_t inner = defaults.intermediate_size > 0 ? defaults.intermediate_size : 4 * model.hidden_size;
  model.intermediate_size = config.size(keys.intermediate_size, inner, most::intermediate);
  model.head_dim = model.hidden_size / model.heads;
  if (model.hidden_size % model.heads != 0 || model.head_dim < 2) {
    config.reject(config.has(keys.heads) ? keys.heads : "num_attention_heads",
                  "must split the hidden size into whole heads");
  }
  model.sliding_layers.assign(static_cast<std::size_t>(model.layers), false);
  model.tied_embeddings = config.flag("tie_word_embeddings", defaults.tied);
  model.use_cache = config.flag("use_cache", true);
  model.attention_dropout = config.fraction("attention_dropout", 0);
  model.activation = read_activation(config, defaults.activation_key, defaults.activation);
  model.norm = NormKind::layer;
  model.qkv_bias = model.output_bias = model.mlp_bias = true;
  model.has_tensor_parallel_plan = false;
  return model;
}

}  // namespace memplan
