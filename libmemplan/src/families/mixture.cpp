// What mixtures of experts share, and those whose attention needs no numbers of its own.
#include "families/mixture.h"

#include <memory>
#include <utility>

#include "base/limits.h"
#include "families/family.h"

namespace memplan {

MixtureOfExperts read_mixture(const ConfigReader& config, const Architecture& model, MixtureKind kind,
                              const MixtureKeys& keys) {
  MixtureOfExperts mixture{kind};
  // transformers 5 takes each of these for the family's own key, and may save it so.
  std::int64_t experts = keys.experts.fallback;
  for (const std::string_view alias : {"num_experts", "num_local_experts"}) {
    experts = config.size(alias, experts, limits::experts);
  }
  mixture.experts = config.size(keys.experts.name, experts, limits::experts);
  mixture.active = config.size(keys.active.name, keys.active.fallback, limits::experts);
  if (mixture.active > mixture.experts) config.reject(keys.active.name, "is more than there are experts");
  mixture.width = config.size(keys.width.name, keys.width.fallback, most::intermediate);
  mixture.sparse_layers.assign(static_cast<std::size_t>(model.layers), true);
  mixture.asks_for_router_loss = config.flag("output_router_logits", false);
  return mixture;
}

MixtureOfExperts read_qwen_mixture(const ConfigReader& config, const Architecture& model, const MixtureKeys& keys,
                                   bool normalizes) {
  MixtureOfExperts mixture = read_mixture(config, model, MixtureKind::qwen, keys);
  mixture.normalizes = config.flag("norm_topk_prob", normalizes);
  const auto step = static_cast<std::size_t>(config.size("decoder_sparse_step", 1, most::layers));
  for (std::size_t i = 0; i < mixture.sparse_layers.size(); ++i) mixture.sparse_layers[i] = (i + 1) % step == 0;
  for (const std::int64_t layer : config.counts("mlp_only_layers")) {
    if (layer < model.layers) mixture.sparse_layers[static_cast<std::size_t>(layer)] = false;
  }
  return mixture;
}

void set_mixture(Architecture& model, MixtureOfExperts mixture) {
  model.mixture = std::make_shared<const MixtureOfExperts>(std::move(mixture));
}

Architecture read_mixtral(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {.intermediate_size = 14336, .kv_heads = 8, .max_positions = 131072});
  model.sliding_window = config.has("sliding_window") ? read_window(config) : 0;
  model.sliding_layers.assign(model.sliding_layers.size(), model.sliding_window > 0);
  MixtureOfExperts mixture =
      read_mixture(config, model, MixtureKind::mixtral,
                   {{"num_local_experts", 8}, {"num_experts_per_tok", 2}, {"intermediate_size", 14336}});
  mixture.names = {"w1", "w3", "w2"};
  mixture.normalizes = true;
  mixture.jitters = config.number("router_jitter_noise", 0) > 0;
  set_mixture(model, std::move(mixture));
  return model;
}

Architecture read_qwen3_moe(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {.vocab_size = 151936,
                                                .hidden_size = 2048,
                                                .intermediate_size = 6144,
                                                .layers = 24,
                                                .kv_heads = 4,
                                                .max_positions = 32768});
  read_attention_bias(config, model);
  model.qk_norm = QkNorm::each_head;
  model.sliding_window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
  model.sliding_layers.assign(model.sliding_layers.size(), model.sliding_window > 0);
  model.default_lora_targets = {};
  const MixtureKeys keys{{"num_experts", 128}, {"num_experts_per_tok", 8}, {"moe_intermediate_size", 768}};
  set_mixture(model, read_qwen_mixture(config, model, keys, false));
  return model;
}

Architecture read_gpt_oss(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {.vocab_size = 201088,
                                                .hidden_size = 2880,
                                                .intermediate_size = 2880,
                                                .layers = 36,
                                                .heads = 64,
                                                .kv_heads = 8,
                                                .head_dim = 64,
                                                .max_positions = 131072});
  read_attention_bias(config, model, true);
  model.norm = NormKind::rms_wide;
  model.checkpoint_dtype = DType::bfloat16;  // the published configs name none
  model.supports_sdpa = false;
  model.has_tensor_parallel_plan = false;
  model.default_lora_targets = {};
  model.sliding_window = read_window(config, 128);
  for (std::size_t i = 0; i < model.sliding_layers.size(); i += 2) model.sliding_layers[i] = true;
  read_layer_types(config, model);
  model.always_makes_full_mask = true;
  MixtureOfExperts mixture =
      read_mixture(config, model, MixtureKind::gpt_oss,
                   {{"num_local_experts", 128}, {"num_experts_per_tok", 4}, {"intermediate_size", 2880}});
  mixture.once_modules = mixture.peft_knows_old_names = false;
  set_mixture(model, std::move(mixture));
  return model;
}

}  // namespace memplan
