#include "families/family.h"
#include "families/reading/vision.h"
#include "families/towers/towers.h"

namespace memplan {
namespace {

Architecture read_llava(const ConfigReader& config) {
  Architecture model = read_wrapped_language_model(config, "llama");
  model.tied_embeddings = model.tied_embeddings || config.flag("tie_word_embeddings", false);
  add_llava_towers(config, model);
  return model;
}

}  // namespace

Family llava_family() {
  using enum KernelPart;
  return {
      .model_type = "llava",
      .layer_class = language_models_layers,
      .read = read_llava,
      .blocks = language_models_blocks,
      .first_transformers = Version{4, 36},
      .sdpa = sdpa_from_the_start,
      .classifier = never,
      .quirks = Quirks{},
      .kernels = Kernels{{"liger", {linear_cross_entropy, rotary, gated_mlp, norms}}},
  };
}

}  // namespace memplan
