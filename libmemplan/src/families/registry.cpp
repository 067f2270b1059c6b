#include "spec/architecture.h"

#include <fmt/format.h>

#include <array>

#include "base/errors.h"
#include "families/family.h"

namespace memplan {

// Each is defined in job/families/.
FamilyReader read_llama, read_mistral, read_qwen2, read_qwen3;
FamilyReader read_falcon, read_gemma, read_gemma2, read_gemma3, read_gemma3_text, read_gpt2, read_gpt_neox,
    read_granite;
FamilyReader read_llava, read_olmo2, read_opt, read_phi3, read_qwen2_5_vl, read_qwen2_vl, read_qwen3_vl, read_smollm3;
FamilyReader read_mixtral, read_qwen3_moe, read_gpt_oss, read_deepseek_v2, read_deepseek_v3;
FamilyReader read_qwen3_next, read_qwen3_5, read_qwen3_5_text, read_qwen3_5_moe, read_qwen3_5_moe_text;
FamilyReader read_gemma4, read_gemma4_text, read_llama4, read_llama4_text;

namespace {

struct Family {
  std::string_view model_type;
  std::string_view layer_class;  // empty for a wrapper, which keeps that of its language model
  FamilyReader* read;
};

constexpr std::array families = std::to_array<Family>({
    {"falcon", "FalconDecoderLayer", read_falcon},
    {"gemma", "GemmaDecoderLayer", read_gemma},
    {"gemma2", "Gemma2DecoderLayer", read_gemma2},
    {"gemma3", "", read_gemma3},
    {"gemma3_text", "Gemma3DecoderLayer", read_gemma3_text},
    {"gpt2", "GPT2Block", read_gpt2},
    {"gpt_neox", "GPTNeoXLayer", read_gpt_neox},
    {"granite", "GraniteDecoderLayer", read_granite},
    {"llama", "LlamaDecoderLayer", read_llama},
    {"llava", "", read_llava},
    {"mistral", "MistralDecoderLayer", read_mistral},
    {"olmo2", "Olmo2DecoderLayer", read_olmo2},
    {"opt", "OPTDecoderLayer", read_opt},
    {"phi3", "Phi3DecoderLayer", read_phi3},
    {"qwen2", "Qwen2DecoderLayer", read_qwen2},
    {"qwen2_5_vl", "Qwen2_5_VLDecoderLayer", read_qwen2_5_vl},
    {"qwen2_vl", "Qwen2VLDecoderLayer", read_qwen2_vl},
    {"qwen3", "Qwen3DecoderLayer", read_qwen3},
    {"qwen3_vl", "Qwen3VLTextDecoderLayer", read_qwen3_vl},
    {"smollm3", "SmolLM3DecoderLayer", read_smollm3},
    {"mixtral", "MixtralDecoderLayer", read_mixtral},
    {"qwen3_moe", "Qwen3MoeDecoderLayer", read_qwen3_moe},
    {"gpt_oss", "GptOssDecoderLayer", read_gpt_oss},
    {"deepseek_v2", "DeepseekV2DecoderLayer", read_deepseek_v2},
    {"deepseek_v3", "DeepseekV3DecoderLayer", read_deepseek_v3},
    {"qwen3_next", "Qwen3NextDecoderLayer", read_qwen3_next},
    {"qwen3_5", "", read_qwen3_5},
    {"qwen3_5_text", "Qwen3_5DecoderLayer", read_qwen3_5_text},
    {"qwen3_5_moe", "", read_qwen3_5_moe},
    {"qwen3_5_moe_text", "Qwen3_5MoeDecoderLayer", read_qwen3_5_moe_text},
    {"gemma4", "", read_gemma4},
    {"gemma4_text", "Gemma4TextDecoderLayer", read_gemma4_text},
    {"llama4", "", read_llama4},
    {"llama4_text", "Llama4TextDecoderLayer", read_llama4_text},
});

}  // namespace

Architecture read_family(const ConfigReader& config, std::string_view model_type) {
  for (const Family& family : families) {
    if (family.model_type != model_type) continue;
    Architecture model = family.read(config);
    model.model_type = model_type;
    if (model.text_type.empty()) model.text_type = model_type;
    if (!family.layer_class.empty()) model.layer_class = family.layer_class;
    if (const std::optional<DType> dtype = config.dtype()) model.checkpoint_dtype = dtype;
    return model;
  }
  throw Unsupported(fmt::format("the architecture '{}' (model_type) is not modelled{}", model_type,
                                config.has("auto_map") ? ": it is defined by remote code (auto_map)" : ""));
}

Architecture read_architecture(const Value& config) {
  const ConfigReader reader(config);
  const std::string type = reader.text("model_type", "");
  if (type.empty()) throw InputError("the model's config has no model_type");
  return read_family(reader, type);
}

}  // namespace memplan
