// Llama, and the families that differ from it by a trait or two.
#include "families/family.h"

namespace memplan {

Architecture read_llama(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {});
  read_attention_bias(config, model);
  model.mlp_bias = config.flag("mlp_bias", false);
  return model;
}

Architecture read_mistral(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {.intermediate_size = 14336, .kv_heads = 8, .max_positions = 131072});
  model.sliding_window = read_window(config);
  model.sliding_layers.assign(model.sliding_layers.size(), model.sliding_window > 0);
  return model;
}

}  // namespace memplan
