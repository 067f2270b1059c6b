#include <algorithm>
#include <string>
#include <utility>

#include "families/family.h"
#include "families/reading/llama_like.h"
#include "families/reading/vision.h"

namespace memplan {
namespace {

Architecture read_llava(const ConfigReader& config) {
  const ConfigReader text = config.nested("text_config");
  const std::string text_type = text.text("model_type", "llama");
  if (text.has("text_config") || text.has("vision_config") || text_type == "llava") text.refuse("model_type");
  Architecture model = read_family(text, text_type);
  if (!model.towers.empty() || model.paths.decoder != "model") text.refuse("model_type");
  model = as_wrapped(std::move(model));
  model.tied_embeddings = model.tied_embeddings || config.flag("tie_word_embeddings", false);
  model.scales_logits = model.softcaps_logits = false;

  if (!config.has("vision_config")) config.reject("vision_config", "is missing");
  const ConfigReader vision = config.nested("vision_config");
  const std::string vision_type = vision.text("model_type", "clip_vision_model");
  if (vision_type != "clip_vision_model" && vision_type != "siglip_vision_model") vision.refuse("model_type");
  const std::int64_t width = (vision_type == "clip_vision_model" ? add_clip_tower : add_siglip_tower)(vision, model);
  const std::int64_t features = std::max<std::int64_t>(1, config.length("vision_feature_layer")) * width;
  const bool drops_first = config.text("vision_feature_select_strategy", "default") == "default";
  model.vision->tokens += (vision_type == "clip_vision_model" ? 1 : 0) - (drops_first ? 1 : 0);
  const bool bias = config.flag("multimodal_projector_bias", true);
  add_tower(model, {{"multi_modal_projector",
                     "LlavaMultiModalProjector",
                     {Part::linear("linear_1", features, model.hidden_size, bias),
                      Part::linear("linear_2", model.hidden_size, model.hidden_size, bias)}}});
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
