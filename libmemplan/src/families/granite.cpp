#include "families/family.h"

namespace memplan {

// Llama with constant multipliers, each of which makes a tensor even if it is 1.
Architecture read_granite(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {});
  read_attention_bias(config, model);
  model.mlp_bias = config.flag("mlp_bias", false);
  model.embedding_scale = EmbeddingScale::in_decoder;
  model.scales_branches = true;
  model.scales_logits = true;
  model.default_lora_targets.clear();
  return model;
}

}  // namespace memplan
