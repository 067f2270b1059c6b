#include "families/family.h"
#include "families/reading/vision.h"
#include "families/towers/towers.h"

namespace memplan {
namespace {

Architecture read_mistral3(const ConfigReader& config) {
  if (!config.has("text_config")) config.reject("text_config", "is missing");
  Architecture model = read_wrapped_language_model(config, "mistral");
  // The class ties them by default, but not if the checkpoint has both, as those have whose text_config is untied.
  model.tied_embeddings = config.flag("tie_word_embeddings", model.tied_embeddings);
  model.wrapper_passes_use_cache = true;
  add_mistral3_towers(config, model);
  return model;
}

}  // namespace

Family mistral3_family() {
  return {
      .model_type = "mistral3",
      .layer_class = language_models_layers,
      .read = read_mistral3,
      .blocks = language_models_blocks,
      .first_transformers = Version{4, 50},
      .sdpa = sdpa_from_the_start,
      .classifier = never,
      .quirks = Quirks{},
      .kernels = Kernels{},
  };
}

}  // namespace memplan
