#include "families/family.h"
#include "families/reading/llama_like.h"
#include "families/reading/mixture.h"
#include "nn/experts/sparse_block.h"

namespace memplan {
namespace {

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

}  // namespace

Family qwen3_moe_family() {
  using enum KernelPart;
  return {
      .model_type = "qwen3_moe",
      .layer_class = "Qwen3MoeDecoderLayer",
      .read = read_qwen3_moe,
      .blocks = mixture_blocks,
      .first_transformers = Version{4, 51},
      .sdpa = sdpa_from_the_start,
      .classifier = always,
      .quirks =
          Quirks{{Quirk::checkpointed_from_outside, before({4, 53})}, {Quirk::zero3_gathers_experts_whole, always}},
      .kernels = Kernels{{"liger", {linear_cross_entropy, rotary, gated_mlp, norms, late_head_norms, experts}}},
  };
}

}  // namespace memplan
