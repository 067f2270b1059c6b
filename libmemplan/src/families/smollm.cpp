#include <vector>

#include "families/family.h"

namespace memplan {

// Llama, but some layers have no rotary positions, and those may slide.
Architecture read_smollm3(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {.vocab_size = 128256,
                                                .hidden_size = 2048,
                                                .layers = 36,
                                                .heads = 16,
                                                .kv_heads = 4,
                                                .max_positions = 32768,
                                                .tied = true});
  read_attention_bias(config, model);
  model.mlp_bias = config.flag("mlp_bias", false);
  model.default_lora_targets.clear();
  const std::vector<std::int64_t> rotated = config.counts("no_rope_layers");
  const auto period = static_cast<std::size_t>(config.size("no_rope_layer_interval", 4, most::positions));
  for (std::size_t i = 0; i < model.sliding_layers.size(); ++i) {
    model.unrotated_layers.push_back(i < rotated.size() ? rotated[i] == 0 : (i + 1) % period == 0);
  }
  model.sliding_window = config.flag("use_sliding_window", false) ? read_window(config, 0) : 0;
  model.sliding_layers = model.unrotated_layers;
  read_layer_types(config, model);
  return model;
}

}  // namespace memplan
