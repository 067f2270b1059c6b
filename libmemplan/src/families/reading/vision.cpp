#include "families/reading/vision.h"

#include <string>
#include <utility>

#include "families/family.h"

namespace memplan {

Architecture as_wrapped(Architecture text) {
  text.paths.decoder = "model.language_model";
  text.default_lora_targets.clear();
  return text;
}

Architecture read_wrapped_language_model(const ConfigReader& config, std::string_view default_type) {
  const ConfigReader text = config.nested("text_config");
  if (text.has("text_config") || text.has("vision_config")) text.refuse("model_type");
  const std::string type = text.text("model_type", default_type);
  if (type == config.text("model_type", "")) text.refuse("model_type");
  Architecture model = read_family(text, type);
  if (!model.towers.empty() || model.paths.decoder != "model") text.refuse("model_type");
  model.scales_logits = model.softcaps_logits = false;
  if (!config.has("vision_config")) config.reject("vision_config", "is missing");
  return as_wrapped(std::move(model));
}

}  // namespace memplan
