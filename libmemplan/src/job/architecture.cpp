#include "job/architecture.h"

#include <fmt/format.h>

#include <array>

#include "base/errors.h"
#include "job/families/family.h"

namespace memplan {

// Each is defined in job/families/.
FamilyReader read_llama, read_mistral, read_qwen2, read_qwen3;

namespace {

struct Family {
  std::string_view model_type;
  std::string_view layer_class;  // empty for a wrapper, which keeps that of its language model
  FamilyReader* read;
};

constexpr std::array families = std::to_array<Family>({
    {"llama", "LlamaDecoderLayer", read_llama},
    {"mistral", "MistralDecoderLayer", read_mistral},
    {"qwen2", "Qwen2DecoderLayer", read_qwen2},
    {"qwen3", "Qwen3DecoderLayer", read_qwen3},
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
