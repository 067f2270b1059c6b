#include "families/family.h"

namespace memplan {

// Phi-3 and Phi-4. The class never reads embd_pdrop.
Architecture read_phi3(const ConfigReader& config) {
  Architecture model = read_llama_like(
      config, {.vocab_size = 32064, .hidden_size = 3072, .intermediate_size = 8192, .max_positions = 4096});
  model.rotary_width = read_rotary_width(config, model.head_dim);
  model.residual_dropout = config.fraction("resid_pdrop", 0);
  model.sliding_window = read_window(config, 0);
  model.sliding_layers.assign(model.sliding_layers.size(), model.sliding_window > 0);
  model.default_lora_targets.clear();
  return model;
}

}  // namespace memplan
