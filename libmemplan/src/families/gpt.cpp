// GPT-2, OPT, GPT-NeoX and Falcon.
#include "families/gpt.h"

#include <memory>
#include <string_view>

#include "families/family.h"

namespace memplan {
namespace {

// These classes take some sizes under two names. If both are given, the common one wins.
struct OwnKeys {
  std::string_view hidden_size = "hidden_size";
  std::string_view layers = "num_hidden_layers";
  std::string_view heads = "num_attention_heads";
  std::string_view max_positions = "max_position_embeddings";
  std::string_view intermediate_size;
};

// An intermediate size of 0 in `defaults` is four times the hidden size.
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

}  // namespace

Architecture read_gpt2(const ConfigReader& config) {
  Architecture model = read_gpt_like(config, {"n_embd", "n_layer", "n_head", "n_positions", "n_inner"},
                                     {.vocab_size = 50257,
                                      .hidden_size = 768,
                                      .intermediate_size = 0,
                                      .layers = 12,
                                      .heads = 12,
                                      .max_positions = 1024,
                                      .tied = true,
                                      .activation_key = "activation_function",
                                      .activation = "gelu_new"});
  if (config.flag("add_cross_attention", false)) config.refuse("add_cross_attention");
  model.paths = {.decoder = "transformer", .embedding = "wte", .layers = "h", .final_norm = "ln_f"};
  model.default_lora_targets = {"c_attn"};
  model.embedding_dropout = config.fraction("embd_pdrop", 0.1);
  model.attention_dropout = config.fraction("attn_pdrop", 0.1);
  model.residual_dropout = config.fraction("resid_pdrop", 0.1);
  const auto details = std::make_shared<Gpt2Details>();
  details->upcasts_scores = config.flag("reorder_and_upcast_attn", false);
  model.details = details;
  return model;
}

Architecture read_opt(const ConfigReader& config) {
  Architecture model = read_gpt_like(config, {.intermediate_size = "ffn_dim"},
                                     {.vocab_size = 50272,
                                      .hidden_size = 768,
                                      .intermediate_size = 3072,
                                      .layers = 12,
                                      .heads = 12,
                                      .tied = true,
                                      .activation_key = "activation_function",
                                      .activation = "relu"});
  if (!config.flag("layer_norm_elementwise_affine", true)) config.refuse("layer_norm_elementwise_affine");
  if (config.fraction("layerdrop", 0) > 0) config.refuse("layerdrop");
  model.paths = {.decoder = "model.decoder", .final_norm = "final_layer_norm"};
  model.qkv_bias = model.output_bias = model.mlp_bias = config.flag("enable_bias", true);
  model.residual_dropout = config.fraction("dropout", 0.1);
  const bool norms_first = config.flag("do_layer_norm_before", true);
  model.norm_placement = norms_first ? NormPlacement::before : NormPlacement::after;
  const auto details = std::make_shared<OptDetails>();
  details->embedding_width = config.size("word_embed_proj_dim", model.hidden_size, most::hidden);
  details->has_final_norm = norms_first && !config.flag("_remove_final_layer_norm", false);
  model.details = details;
  return model;
}

Architecture read_gpt_neox(const ConfigReader& config) {
  Architecture model = read_gpt_like(config, {.intermediate_size = "intermediate_size"},
                                     {.vocab_size = 50432,
                                      .hidden_size = 6144,
                                      .intermediate_size = 24576,
                                      .layers = 44,
                                      .heads = 64,
                                      .activation = "gelu"});
  model.paths = {.decoder = "gpt_neox", .embedding = "embed_in", .final_norm = "final_layer_norm"};
  model.default_lora_targets = {"query_key_value"};
  model.has_tensor_parallel_plan = true;
  read_attention_bias(config, model, true);
  model.rotary_width = read_rotary_width(config, model.head_dim, config.fraction("rotary_pct", 0.25));
  model.embedding_dropout = model.residual_dropout = config.fraction("hidden_dropout", 0);
  const auto details = std::make_shared<NeoxDetails>();
  details->parallel = config.flag("use_parallel_residual", true);
  model.details = details;
  return model;
}

Architecture read_falcon(const ConfigReader& config) {
  Architecture model = read_gpt_like(config, {.hidden_size = "n_embed", .intermediate_size = "ffn_hidden_size"},
                                     {.vocab_size = 65024,
                                      .hidden_size = 4544,
                                      .intermediate_size = 0,
                                      .heads = 71,
                                      .tied = true,
                                      .activation_key = "activation",
                                      .activation = "gelu"});
  if (config.flag("alibi", false)) config.refuse("alibi");
  model.paths = {.decoder = "transformer", .embedding = "word_embeddings", .layers = "h", .final_norm = "ln_f"};
  model.default_lora_targets = {"query_key_value"};
  model.qkv_bias = model.output_bias = model.mlp_bias = config.flag("bias", false);
  model.rotary_width = model.head_dim;
  model.residual_dropout = config.fraction("hidden_dropout", 0);
  const auto details = std::make_shared<FalconDetails>();
  details->grouped = config.flag("new_decoder_architecture", false);
  details->multi_query = config.flag("multi_query", true);
  details->parallel = config.flag("parallel_attn", true);
  if (details->grouped && !details->parallel) config.refuse("parallel_attn");
  details->two_norms = details->grouped && config.size("num_ln_in_parallel_attn", 2, 2) == 2;
  if (details->multi_query) model.kv_heads = 1;
  if (details->grouped) model.kv_heads = config.size("num_kv_heads", model.heads, most::heads);
  if (model.heads % model.kv_heads != 0) config.reject("num_kv_heads", "must divide num_attention_heads");
  model.details = details;
  return model;
}

}  // namespace memplan
