#include "families/family.h"

namespace memplan {

Architecture read_olmo2(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {.vocab_size = 50304});
  read_attention_bias(config, model);
  model.norm = NormKind::rms_wide;
  model.norm_placement = NormPlacement::after;
  model.qk_norm = QkNorm::all_heads;
  model.rotary_in_fp32 = true;
  model.default_lora_targets.clear();
  return model;
}

}  // namespace memplan
