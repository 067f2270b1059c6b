#include "families/family.h"

namespace memplan {

Architecture read_qwen2(const ConfigReader& config) {
  Architecture model = read_llama_like(
      config, {.vocab_size = 151936, .intermediate_size = 22016, .kv_heads = 32, .max_positions = 32768});
  model.qkv_bias = true;
  read_qwen_windows(config, model);
  return model;
}

Architecture read_qwen3(const ConfigReader& config) {
  Architecture model = read_llama_like(
      config,
      {.vocab_size = 151936, .intermediate_size = 22016, .kv_heads = 32, .head_dim = 128, .max_positions = 32768});
  read_attention_bias(config, model);
  model.qk_norm = QkNorm::each_head;
  read_qwen_windows(config, model);
  return model;
}

}  // namespace memplan
