#include "families/reading/vision.h"

#include <string>
#include <utility>

#include "base/limits.h"
#include "families/reading/llama_like.h"

namespace memplan {
namespace {

// What CLIP's and SigLIP's configs share.
struct ImageEncoder {
  ImageEncoder(const ConfigReader& vision, std::int64_t default_patch)
      : width(vision.size("hidden_size", 768, most::hidden)),
        inner(vision.size("intermediate_size", 3072, most::intermediate)),
        layers(vision.size("num_hidden_layers", 12, most::layers)),
        patch_values(read_patch_values(vision, "num_channels", default_patch)),
        patch(vision.size("patch_size", default_patch, limits::patch_side)),
        pixels(vision.size("image_size", 224, limits::image_side)),
        side(pixels / patch) {
    if (side < 1) vision.reject("patch_size", "must be at most image_size");
  }

  Vision vision() const {
    return {.resizing = ImageResizing::to_square, .patch = patch, .side = pixels, .tokens = side * side};
  }
  Part mlp() const { return {"mlp", "MLP", {Part::linear("fc1", width, inner), Part::linear("fc2", inner, width)}}; }
  Part attention() const {
    Part part{"self_attn", "Attention"};
    for (const char* name : {"k_proj", "v_proj", "q_proj", "out_proj"}) {
      part.children.push_back(Part::linear(name, width, width));
    }
    return part;
  }
  Part norm(const char* name) const { return Part::layer_norm(name, width); }
  Part encoder(Part layer) const { return {"encoder", "Encoder", {Part::list("layers", layers, std::move(layer))}}; }

  std::int64_t width;
  std::int64_t inner;
  std::int64_t layers;
  std::int64_t patch_values;
  std::int64_t patch;
  std::int64_t pixels;
  std::int64_t side;  // in patches
};

Part pooling_head(const ImageEncoder& e) {
  Part attention{"attention",
                 "MultiheadAttention",
                 {Part::linear("out_proj", e.width, e.width)},
                 {{"in_proj_weight", {3 * e.width, e.width}}, {"in_proj_bias", {3 * e.width}}}};
  return {"head",
          "SiglipMultiheadAttentionPoolingHead",
          {attention, e.norm("layernorm"), e.mlp()},
          {{"probe", {1, 1, e.width}}}};
}

}  // namespace

Architecture as_wrapped(Architecture text) {
  text.paths.decoder = "model.language_model";
  text.default_lora_targets.clear();
  return text;
}

std::int64_t read_patch_values(const ConfigReader& vision, std::string_view channels_key, std::int64_t patch_size) {
  const std::int64_t edge = vision.size("patch_size", patch_size, limits::patch_side);
  return vision.size(channels_key, 3, 64) * edge * edge;
}

Vision read_qwen_vision(const ConfigReader& vision, std::int64_t default_patch) {
  return {.resizing = ImageResizing::within_pixels,
          .patch = vision.size("patch_size", default_patch, limits::patch_side),
          .merge = vision.size("spatial_merge_size", 2, 16),
          .frames = vision.size("temporal_patch_size", 2, 64)};
}

std::int64_t add_siglip_tower(const ConfigReader& vision, Architecture& model) {
  const ImageEncoder e(vision, 16);
  const Part embeddings{"embeddings",
                        "SiglipVisionEmbeddings",
                        {Part::convolution("patch_embedding", e.patch_values, e.width),
                         Part::embedding("position_embedding", e.side * e.side, e.width)}};
  const Part layer{"", "SiglipEncoderLayer", {e.norm("layer_norm1"), e.attention(), e.norm("layer_norm2"), e.mlp()}};
  Part tower{"vision_tower", "SiglipVisionModel", {embeddings, e.encoder(layer), e.norm("post_layernorm")}};
  if (vision.flag("vision_use_head", true)) tower.children.push_back(pooling_head(e));
  add_tower(model, {std::move(tower)});
  model.other_layer_classes = {embeddings.class_name, layer.class_name, "SiglipMultiheadAttentionPoolingHead",
                               "SiglipTextEmbeddings"};
  model.vision = e.vision();
  return e.width;
}

std::int64_t add_clip_tower(const ConfigReader& vision, Architecture& model) {
  const ImageEncoder e(vision, 32);
  const Part embeddings{"embeddings",
                        "CLIPVisionEmbeddings",
                        {Part::convolution("patch_embedding", e.patch_values, e.width, false),
                         Part::embedding("position_embedding", e.side * e.side + 1, e.width)},
                        {{"class_embedding", {e.width}}}};
  const Part layer{"", "CLIPEncoderLayer", {e.attention(), e.norm("layer_norm1"), e.mlp(), e.norm("layer_norm2")}};
  add_tower(model, {{"vision_tower",
                     "CLIPVisionModel",
                     {embeddings, e.norm("pre_layrnorm"), e.encoder(layer), e.norm("post_layernorm")}}});
  model.other_layer_classes = {embeddings.class_name, layer.class_name, "CLIPTextEmbeddings"};
  model.vision = e.vision();
  return e.width;
}

}  // namespace memplan
