#include "job/architecture.h"

#include <fmt/format.h>

#include <array>

#include "base/errors.h"
#include "job/config_reader.h"

namespace memplan {
namespace {

// The numbers that a family's config class falls back on.
struct Defaults {
  std::int64_t vocab_size;
  std::int64_t intermediate_size;
  std::int64_t kv_heads;  // 0: as many as the query heads
  std::int64_t head_dim;  // 0: the hidden size, split among the heads
  std::int64_t max_positions;
};

Architecture read_llama_like(const ConfigReader& config, const Defaults& defaults) {
  Architecture model;
  model.vocab_size = config.size("vocab_size", defaults.vocab_size, 1 << 22);
  model.hidden_size = config.size("hidden_size", 4096, 1 << 17);
  model.intermediate_size = config.size("intermediate_size", defaults.intermediate_size, 1 << 20);
  model.max_positions = config.size("max_position_embeddings", defaults.max_positions, 1LL << 31);
  model.layers = static_cast<int>(config.size("num_hidden_layers", 32, 2048));
  model.heads = config.size("num_attention_heads", 32, 1024);
  const bool own_default = defaults.kv_heads > 0 && !config.is_null("num_key_value_heads");
  model.kv_heads = config.size("num_key_value_heads", own_default ? defaults.kv_heads : model.heads, 1024);
  model.head_dim =
      config.size("head_dim", defaults.head_dim > 0 ? defaults.head_dim : model.hidden_size / model.heads, 4096);
  if (model.head_dim < 2) config.reject("num_attention_heads", "leaves no room for a head in hidden_size");
  if (model.heads % model.kv_heads != 0) config.reject("num_key_value_heads", "must divide num_attention_heads");
  model.tied_embeddings = config.flag("tie_word_embeddings", false);
  model.use_cache = config.flag("use_cache", true);
  model.attention_dropout = config.fraction("attention_dropout", 0);
  model.sliding_layers.assign(static_cast<std::size_t>(model.layers), false);
  if (config.text("hidden_act", "silu") != "silu") config.refuse("hidden_act");
  return model;
}

std::int64_t read_window(const ConfigReader& config) {
  return config.is_null("sliding_window") ? 0 : config.size("sliding_window", 4096, 1LL << 31);
}

void read_qwen_windows(const ConfigReader& config, Architecture& model) {
  if (!config.flag("use_sliding_window", false)) return;
  model.sliding_window = read_window(config);
  const std::int64_t first_sliding = config.count("max_window_layers", 28);
  const std::vector<std::string> types = config.texts("layer_types");
  for (std::size_t i = 0; i < model.sliding_layers.size(); ++i) {
    const bool slides = i < types.size() ? types[i] == "sliding_attention" : std::cmp_greater_equal(i, first_sliding);
    model.sliding_layers[i] = slides && model.sliding_window > 0;
  }
}

Architecture read_llama(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {32000, 11008, 0, 0, 2048});
  model.qkv_bias = model.output_bias = config.flag("attention_bias", false);
  model.mlp_bias = config.flag("mlp_bias", false);
  return model;
}

Architecture read_mistral(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {32000, 14336, 8, 0, 131072});
  model.sliding_window = read_window(config);
  model.sliding_layers.assign(model.sliding_layers.size(), model.sliding_window > 0);
  return model;
}

Architecture read_qwen2(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {151936, 22016, 32, 0, 32768});
  model.qkv_bias = true;
  read_qwen_windows(config, model);
  return model;
}

Architecture read_qwen3(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {151936, 22016, 32, 128, 32768});
  model.qkv_bias = model.output_bias = config.flag("attention_bias", false);
  model.qk_norm = true;
  read_qwen_windows(config, model);
  return model;
}

struct Family {
  std::string_view model_type;
  std::string_view layer_class;
  Architecture (*read)(const ConfigReader&);
};

constexpr std::array families = {
    Family{"llama", "LlamaDecoderLayer", read_llama},
    Family{"mistral", "MistralDecoderLayer", read_mistral},
    Family{"qwen2", "Qwen2DecoderLayer", read_qwen2},
    Family{"qwen3", "Qwen3DecoderLayer", read_qwen3},
};

}  // namespace

Architecture read_architecture(const Value& config) {
  const ConfigReader reader(config);
  const std::string type = reader.text("model_type", "");
  if (type.empty()) throw InputError("the model's config has no model_type");
  for (const Family& family : families) {
    if (family.model_type != type) continue;
    Architecture model = family.read(reader);
    model.model_type = type;
    model.layer_class = family.layer_class;
    model.checkpoint_dtype = reader.dtype();
    return model;
  }
  throw Unsupported(fmt::format("the architecture '{}' (model_type) is not modelled", type));
}

}  // namespace memplan
