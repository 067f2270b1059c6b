#include "nn/blocks.h"

#include <array>
#include <string_view>

#include "nn/attention.h"
#include "nn/decoder.h"
#include "nn/decoder_layer.h"
#include "nn/mlp.h"

namespace memplan {

// Each is defined in model/families/.
using FamilyBlocks = Blocks();
FamilyBlocks falcon_blocks, gemma2_blocks, gpt2_blocks, gpt_neox_blocks, opt_blocks, phi3_blocks;
FamilyBlocks mixture_blocks, gpt_oss_blocks, deepseek_blocks, qwen_hybrid_blocks, gemma4_blocks, llama4_blocks;

namespace {

// By the language model's type. A family that is not here has Llama's.
constexpr auto own_blocks = std::to_array<std::pair<std::string_view, FamilyBlocks*>>({
    {"falcon", falcon_blocks},
    {"gemma2", gemma2_blocks},
    {"gemma3_text", gemma2_blocks},
    {"gpt2", gpt2_blocks},
    {"gpt_neox", gpt_neox_blocks},
    {"opt", opt_blocks},
    {"phi3", phi3_blocks},
    {"mixtral", mixture_blocks},
    {"qwen3_moe", mixture_blocks},
    {"gpt_oss", gpt_oss_blocks},
    {"deepseek_v2", deepseek_blocks},
    {"deepseek_v3", deepseek_blocks},
    {"qwen3_next", qwen_hybrid_blocks},
    {"qwen3_5_text", qwen_hybrid_blocks},
    {"qwen3_5_moe_text", qwen_hybrid_blocks},
    {"gemma4_text", gemma4_blocks},
    {"llama4_text", llama4_blocks},
});

}  // namespace

Blocks llama_blocks() {
  return {Blocks::add_decoder<Decoder>, Blocks::add<DecoderLayer>, Blocks::add<SelfAttention>, Blocks::add<GatedMlp>};
}

Blocks blocks_of(const Architecture& architecture) {
  for (const auto& [type, blocks] : own_blocks) {
    if (type == architecture.text_type) return blocks();
  }
  return llama_blocks();
}

}  // namespace memplan
