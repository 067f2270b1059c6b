#include <fmt/core.h>

#include <array>

#include "advice/checks/fixes.h"

namespace memplan {
namespace {

Outcome lora_kernels_lack_attention(const Subject& subject) {
  if (!subject.conflicts.attention_not_rewritten) return {};
  return Hit{{{"lora_qkv_kernel", false}, {"lora_o_kernel", false}},
             fmt::format("Axolotl's LoRA kernels, which it turns on unless one of them is named, cannot rewrite the "
                         "attention of {}.",
                         subject.job.architecture.model_type)};
}

Outcome xformers_unfit(const Subject& subject) {
  if (!subject.conflicts.xformers_unfit) return {};
  const std::string& type = subject.job.architecture.model_type;
  const char* symptom = type == "llama"                      ? "'LlamaAttention' object has no attribute 'num_heads'"
                        : type == "falcon" || type == "gptj" ? "KeyError: 'xformers'"
                                                             : "Config' object has no attribute 'num_key_value_heads'";
  return Hit{{{"attn_implementation", type == "gptj" ? "eager" : "sdpa"}},
             fmt::format("Axolotl's xformers attention does not fit the code of {} in transformers 5.", type),
             symptom};
}

Outcome key_dropped_by_axolotl(const Subject& subject) {
  const std::string key(subject.conflicts.key_dropped_by_tool);
  if (key.empty()) return {};
  return Hit{{{key, Value{}}},
             fmt::format("Axolotl no longer takes `{}`.", key),
             fmt::format("`{}` is no longer supported", key)};
}

constexpr std::array kernel_rows = std::to_array<Check>({
    {.id = "axolotl-key-dropped",
     .stage = Stage::arguments,
     .trigger = "An older recipe of Axolotl's sets `flash_attn_rms_norm`, `s2_attention`, `max_packed_sequence_len` or "
                "`rope_scaling`.",
     .symptoms = "`flash_attn_rms_norm` is no longer supported\n"
                 "`s2_attention` is no longer supported\n"
                 "`max_packed_sequence_len` is no longer supported\n"
                 "`rope_scaling` is no longer supported",
     .cure = "Drop the key.",
     .rule = key_dropped_by_axolotl},
    {.id = "axolotl-lora-kernels-unfit",
     .stage = Stage::load,
     .trigger = "Axolotl's `lora_qkv_kernel` or `lora_o_kernel`, which are on by default, meet a family whose "
                "attention is not written as Llama's is.",
     .symptoms = "does not use a supported q/k/v/o projection layout\n"
                 "Axolotl could not import attention class for model_type\n"
                 "Original QKV code not found",
     .cure = "Turn both off.",
     .rule = lora_kernels_lack_attention},
    {.id = "axolotl-xformers-unfit",
     .stage = Stage::forward,
     .trigger = "Axolotl's xformers attention meets Falcon, GPT-J, GPT-2, GPT-NeoX, or Llama without `sample_packing`.",
     .symptoms = "'LlamaAttention' object has no attribute 'num_heads'\n"
                 "KeyError: 'xformers'\n"
                 "Config' object has no attribute 'num_key_value_heads'",
     .cure = "Use SDPA or FlashAttention.",
     .rule = xformers_unfit},
});

}  // namespace

CheckGroup kernel_checks() { return {"Fused kernels", kernel_rows}; }

}  // namespace memplan
