#include "kernels/liger/coverage.h"

#include <algorithm>
#include <array>

namespace memplan {
namespace {

using enum LigerPatch::Part;

constexpr unsigned like_llama = linear_cross_entropy | rotary | gated_mlp | norms;
constexpr unsigned all_norms_copy = layer_norms_copy | final_norm_copies;
constexpr unsigned like_qwen3_next = (like_llama & ~rotary) | all_norms_copy;

constexpr std::array patches = std::to_array<LigerPatch>({
    {"llama", like_llama},
    {"llama4", like_llama},
    {"llava", like_llama},
    {"mistral", like_llama},
    {"ministral", like_llama},
    {"mixtral", like_llama | experts},
    {"gemma", like_llama},
    {"gemma2", like_llama | all_norms_copy},
    {"gemma3", like_llama | head_norms | all_norms_copy},
    {"gemma4", (like_llama & ~rotary) | head_norms | all_norms_copy},
    {"gpt_oss", like_llama & ~gated_mlp},
    {"granite", cross_entropy | rotary | gated_mlp | norms},
    {"olmo2", like_llama | layer_norms_copy},
    {"phi3", like_llama},
    {"qwen2", like_llama},
    {"qwen2_vl", like_llama},
    {"qwen2_5_vl", like_llama},
    {"qwen3", like_llama},
    {"qwen3_moe", like_llama | experts},
    {"qwen3_vl", (like_llama & ~gated_mlp) | head_norms},
    {"qwen3_vl_moe", (like_llama & ~gated_mlp) | head_norms | experts},
    {"qwen3_next", like_qwen3_next | experts},
    {"qwen3_5", like_qwen3_next},
    {"qwen3_5_moe", like_qwen3_next | experts},
    {"smollm3", like_llama},
});

}  // namespace

LigerPatch liger_patch(const Architecture& architecture) {
  constexpr std::string_view text_suffix = "_text";
  std::string_view type = architecture.model_type;
  if (type.ends_with(text_suffix)) type.remove_suffix(text_suffix.size());
  const auto found = std::ranges::find(patches, type, &LigerPatch::model_type);
  return found != patches.end() ? *found : LigerPatch{};
}

}  // namespace memplan
