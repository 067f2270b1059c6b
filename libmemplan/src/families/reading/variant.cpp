#include "families/reading/variant.h"

namespace memplan {
namespace {

bool flag_from(const ConfigReader& config, const FromConfig<bool>& source) {
  return source.key.empty() ? source.fallback : config.flag(source.key, source.fallback);
}

void read_unrotated_layers(const ConfigReader& config, Architecture& model, std::int64_t every) {
  const std::vector<std::int64_t> rotated = config.counts("no_rope_layers");  // despite its name, 1 where there is one
  const auto period = static_cast<std::size_t>(config.size("no_rope_layer_interval", every, most::positions));
  for (std::size_t i = 0; i < model.sliding_layers.size(); ++i) {
    model.unrotated_layers.push_back(i < rotated.size() ? rotated[i] == 0 : (i + 1) % period == 0);
  }
}

void read_sliding_layers(const ConfigReader& config, Architecture& model, const SlidingRule& rule) {
  if (!rule.switch_key.empty() && !config.flag(rule.switch_key, false)) return;
  model.sliding_window = read_window(config, rule.window);
  model.always_makes_full_mask = rule.always_makes_full_mask;
  std::vector<bool>& slides = model.sliding_layers;
  switch (rule.layers) {
    case SlidingRule::Layers::all: slides.assign(slides.size(), model.sliding_window > 0); return;
    case SlidingRule::Layers::layer_types: slides.assign(slides.size(), true); break;
    case SlidingRule::Layers::unrotated: slides = model.unrotated_layers; break;
    case SlidingRule::Layers::from_layer: slide_from_layer(config, model, rule.number); break;
    case SlidingRule::Layers::all_but_every: slide_all_but_every(model, rule.number); break;
  }
  read_layer_types(config, model);
}

}  // namespace

Architecture LlamaVariant::operator()(const ConfigReader& config) const {
  ConfigDefaults own = defaults;
  own.activation = activation;
  Architecture model = read_llama_like(config, own);
  for (const std::string& key : refused_keys) {
    if (config.is_set(key)) config.refuse(key);
  }
  if (!drops_attention) model.attention_dropout = 0;
  model.qkv_bias = flag_from(config, qkv_bias);
  model.output_bias = flag_from(config, output_bias);
  model.mlp_bias = flag_from(config, mlp_bias);
  model.norm = norm;
  model.norm_placement = norm_placement;
  model.qk_norm = qk_norm;
  model.embedding_scale = embedding_scale;
  model.scales_branches = scales_branches;
  model.scales_logits = scales_logits;
  model.residual_dropout = residual_dropout.key.empty()
                               ? residual_dropout.fallback
                               : config.fraction(residual_dropout.key, residual_dropout.fallback);
  model.rotary_in_fp32 = rotary_in_fp32;
  model.rotary_by_layer_type = rotary_by_layer_type;
  if (unrotated_every > 0) read_unrotated_layers(config, model, unrotated_every);
  if (sliding) read_sliding_layers(config, model, *sliding);
  model.has_tensor_parallel_plan = has_tensor_parallel_plan;
  model.default_lora_targets = lora_targets;
  return model;
}

}  // namespace memplan
