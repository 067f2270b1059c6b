// Qwen2-VL, Qwen2.5-VL and Qwen3-VL. AutoModelForCausalLM has no class for them: these are the whole wrappers, which
// TRL and AutoModelForImageTextToText build.
#include <utility>

#include "families/family.h"
#include "families/reading/llama_like.h"
#include "families/reading/mixture.h"
#include "families/reading/vision.h"
#include "families/towers/towers.h"
#include "nn/experts/sparse_block.h"

namespace memplan {
namespace {

Architecture as_qwen_wrapper(const ConfigReader& config, Architecture text) {
  Architecture model = as_wrapped(std::move(text));
  model.tied_embeddings = model.tied_embeddings || config.flag("tie_word_embeddings", false);
  model.rotary_in_sections = true;
  return model;
}

// Older files have the language model's keys at the top.
Architecture read_qwen2_vl_text(const ConfigReader& config) {
  const ConfigReader text = config.has("text_config") ? config.nested("text_config") : config;
  Architecture model = read_llama_like(text, {.vocab_size = 152064,
                                              .hidden_size = 8192,
                                              .intermediate_size = 29568,
                                              .layers = 80,
                                              .heads = 64,
                                              .kv_heads = 8,
                                              .max_positions = 32768});
  model.qkv_bias = true;
  model.checkpoint_dtype = text.dtype();
  if (text.flag("use_sliding_window", false)) {
    model.sliding_window = read_window(text);
    slide_from_layer(text, model, 80);
    read_layer_types(text, model);
    model.always_makes_full_mask = true;
  }
  return as_qwen_wrapper(config, std::move(model));
}

Architecture read_qwen2_vl(const ConfigReader& config) {
  Architecture model = read_qwen2_vl_text(config);
  add_qwen2_towers(config, model);
  return model;
}

Architecture read_qwen2_5_vl(const ConfigReader& config) {
  Architecture model = read_qwen2_vl_text(config);
  add_qwen2_5_towers(config, model);
  return model;
}

Architecture read_qwen3_vl(const ConfigReader& config) {
  Architecture model = as_qwen_wrapper(config, read_family(config.nested("text_config"), "qwen3"));
  model.tied_embeddings = config.flag("tie_word_embeddings", false);
  model.has_tensor_parallel_plan = false;
  add_qwen3_towers(config, model, "Qwen3VLVisionBlock", true);
  return model;
}

// Unlike Qwen3-MoE's, its experts were always fused, and its router always normalizes.
Architecture read_qwen3_vl_moe(const ConfigReader& config) {
  const ConfigReader text = config.nested("text_config");
  Architecture model = read_llama_like(text, {.vocab_size = 151936,
                                              .hidden_size = 2048,
                                              .intermediate_size = 5632,
                                              .layers = 24,
                                              .heads = 16,
                                              .kv_heads = 16,
                                              .max_positions = 128000});
  read_attention_bias(text, model);
  model.qk_norm = QkNorm::each_head;
  model.checkpoint_dtype = text.dtype();
  const MixtureKeys keys{{"num_experts", 60}, {"num_experts_per_tok", 4}, {"moe_intermediate_size", 1408}};
  MixtureOfExperts mixture = read_qwen_mixture(text, model, keys, true);
  mixture.normalizes = true;
  mixture.once_modules = mixture.peft_knows_old_names = false;
  set_mixture(model, std::move(mixture));
  model = as_qwen_wrapper(config, std::move(model));
  model.tied_embeddings = config.flag("tie_word_embeddings", false);
  add_qwen3_towers(config, model, "Qwen3VLMoeVisionBlock", true);
  return model;
}

}  // namespace

Family qwen2_vl_family() {
  using enum KernelPart;
  return {
      .model_type = "qwen2_vl",
      .layer_class = "Qwen2VLDecoderLayer",
      .read = read_qwen2_vl,
      .blocks = llama_blocks,
      .first_transformers = Version{4, 45},
      .sdpa = sdpa_from_the_start,
      .classifier = never,
      .quirks = Quirks{{Quirk::checkpointed_from_outside, before({4, 53})}},
      .kernels = Kernels{{"liger", {linear_cross_entropy, rotary, gated_mlp, norms}}},
  };
}

Family qwen2_5_vl_family() {
  using enum KernelPart;
  return {
      .model_type = "qwen2_5_vl",
      .layer_class = "Qwen2_5_VLDecoderLayer",
      .read = read_qwen2_5_vl,
      .blocks = llama_blocks,
      .first_transformers = Version{4, 49},
      .sdpa = sdpa_from_the_start,
      .classifier = never,
      .quirks = Quirks{{Quirk::checkpointed_from_outside, before({4, 53})}},
      .kernels = Kernels{{"liger", {linear_cross_entropy, rotary, gated_mlp, norms}}},
  };
}

Family qwen3_vl_family() {
  using enum KernelPart;
  return {
      .model_type = "qwen3_vl",
      .layer_class = "Qwen3VLTextDecoderLayer",
      .read = read_qwen3_vl,
      .blocks = language_models_blocks,
      .first_transformers = Version{4, 57},
      .sdpa = sdpa_from_the_start,
      .classifier = never,
      .quirks = Quirks{},
      .kernels = Kernels{{"liger", {linear_cross_entropy, rotary, norms, head_norms}}},
  };
}

Family qwen3_vl_moe_family() {
  using enum KernelPart;
  return {
      .model_type = "qwen3_vl_moe",
      .layer_class = "Qwen3VLMoeTextDecoderLayer",
      .read = read_qwen3_vl_moe,
      .blocks = mixture_blocks,
      .first_transformers = Version{4, 57},
      .sdpa = sdpa_from_the_start,
      .classifier = never,
      .quirks = Quirks{},
      .kernels = Kernels{{"liger", {linear_cross_entropy, rotary, norms, head_norms, experts}}},
  };
}

}  // namespace memplan
