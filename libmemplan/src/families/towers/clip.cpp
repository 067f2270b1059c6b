// CLIP's and SigLIP's encoders, with the projectors that LLaVA and Gemma 3 put behind them.
#include <algorithm>
#include <utility>

#include "base/limits.h"
#include "families/reading/llama_like.h"
#include "families/reading/tower.h"
#include "families/towers/parts.h"
#include "families/towers/towers.h"
#include "torch/ops.h"
#include "torch/patches.h"

namespace memplan {
namespace {

// What their configs share.
struct ImageEncoder {
  ImageEncoder(const ConfigReader& vision, bool is_clip, ImagePath& path)
      : width(vision.size("hidden_size", 768, most::hidden)),
        inner(vision.size("intermediate_size", 3072, most::intermediate)),
        layers(vision.size("num_hidden_layers", 12, most::layers)),
        head_dim(read_tower_head_dim(vision, "num_attention_heads", 12, width, path)),
        activation(read_tower_activation(vision, "hidden_act", is_clip ? "quick_gelu" : "gelu_pytorch_tanh", path)),
        dropout(vision.fraction("attention_dropout", 0)),
        patch(vision.size("patch_size", is_clip ? 32 : 16, limits::patch_side)),
        patch_values(read_patch_values(vision, "num_channels", patch)),
        pixels(vision.size("image_size", 224, limits::image_side)),
        side(pixels / patch),
        has_pooling_head(!is_clip && vision.flag("vision_use_head", true)) {
    if (side < 1) vision.reject("patch_size", "must be at most image_size");
    if (has_pooling_head) path.refused_key = "vision_use_head";
  }

  Vision vision(std::int64_t tokens) const {
    return {.resizing = ImageResizing::to_square, .patch = patch, .side = pixels, .tokens = tokens};
  }
  Part mlp() const {
    return plain_mlp("mlp", "MLP", Part::linear("fc1", width, inner), activation, Part::linear("fc2", inner, width));
  }
  Part attention() const {
    Part part{"self_attn", "Attention"};
    for (const char* name : {"k_proj", "v_proj", "q_proj", "out_proj"}) {
      part.children.push_back(Part::linear(name, width, width));
    }
    return running(std::move(part), [head = head_dim, rate = dropout](PartModule& self, const Inputs& inputs) {
      const Tensor query = as_heads(self["q_proj"](inputs.hidden), head);
      const Tensor key = as_heads(self["k_proj"](inputs.hidden), head);
      const Tensor value = as_heads(self["v_proj"](inputs.hidden), head);
      return self["out_proj"](attend_to_patches(self, query, key, value, inputs, rate));
    });
  }
  Part norm(const char* name) const { return Part::layer_norm(name, width); }
  Part patch_embedding(bool bias) const {
    Part part = patch_convolution("patch_embedding", patch_values, width, bias);
    part.embeds_input = true;
    return part;
  }
  Part encoder(Part layer, std::int64_t chosen) const {
    layer = tower_layer(std::move(layer), NormedBranches{"layer_norm1", "self_attn", "layer_norm2", "mlp"});
    return running({"encoder", "Encoder", {Part::list("layers", layers, std::move(layer))}},
                   [chosen](PartModule& self, const Inputs& inputs) { return run_tower_layers(self, inputs, chosen); });
  }

  std::int64_t width;
  std::int64_t inner;
  std::int64_t layers;
  std::int64_t head_dim;
  Activation activation;
  double dropout;
  std::int64_t patch;
  std::int64_t patch_values;
  std::int64_t pixels;
  std::int64_t side;  // in patches
  bool has_pooling_head;
};

// CLIP's own parameter is a token that it puts before the patches.
Tensor embed_square(PartModule& self, const Inputs& inputs) {
  Module& convolution = self["patch_embedding"];
  const Tensor patches = transpose(convolution(to(inputs.hidden, weight_dtype(convolution))), 1, 2);
  Tensor embeddings = patches;
  if (!self.own_parameters.empty()) embeddings = cat(expand(self.parameter(0), patches.shape().with(1, 1)), patches, 1);
  const Tensor positions = empty_beside(patches, {1, embeddings.size(1)}, DType::int64, "position_ids");
  return add(embeddings, self["position_embedding"](positions), "embeddings");
}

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

void add_siglip_tower(const ImageEncoder& e, Architecture& model, std::int64_t chosen) {
  const Part embeddings =
      running({"embeddings",
               "SiglipVisionEmbeddings",
               {e.patch_embedding(true), Part::embedding("position_embedding", e.side * e.side, e.width)}},
              embed_square);
  const Part layer{"", "SiglipEncoderLayer", {e.norm("layer_norm1"), e.attention(), e.norm("layer_norm2"), e.mlp()}};
  Part tower{"vision_tower", "SiglipVisionModel", {embeddings, e.encoder(layer, chosen), e.norm("post_layernorm")}};
  if (e.has_pooling_head) tower.children.push_back(pooling_head(e));
  add_tower(model, {running(std::move(tower), [](PartModule& self, const Inputs& inputs) {
              const Tensor embedded = self["embeddings"](inputs.hidden);
              const Tensor encoded = call_for_all(self["encoder"], {embedded}, self.other_outputs);
              return self["post_layernorm"](encoded);
            })});
  model.other_layer_classes = {embeddings.class_name, layer.class_name, "SiglipMultiheadAttentionPoolingHead",
                               "SiglipTextEmbeddings"};
}

void add_clip_tower(const ImageEncoder& e, Architecture& model, std::int64_t chosen) {
  const Part embeddings =
      running({"embeddings",
               "CLIPVisionEmbeddings",
               {e.patch_embedding(false), Part::embedding("position_embedding", e.side * e.side + 1, e.width)},
               {{"class_embedding", {e.width}}}},
              embed_square);
  const Part layer{"", "CLIPEncoderLayer", {e.attention(), e.norm("layer_norm1"), e.mlp(), e.norm("layer_norm2")}};
  const Part tower{"vision_tower",
                   "CLIPVisionModel",
                   {embeddings, e.norm("pre_layrnorm"), e.encoder(layer, chosen), e.norm("post_layernorm")}};
  add_tower(model, {running(tower, [](PartModule& self, const Inputs& inputs) {
              const Tensor embedded = self["pre_layrnorm"](self["embeddings"](inputs.hidden));
              Tensor encoded = call_for_all(self["encoder"], {embedded}, self.other_outputs);
              scratch(self["post_layernorm"](select(encoded, 1)));
              return encoded;
            })});
  model.other_layer_classes = {embeddings.class_name, layer.class_name, "CLIPTextEmbeddings"};
}

}  // namespace

void add_gemma3_towers(const ConfigReader& config, Architecture& model) {
  ImagePath path{.joins_images = false,
                 .liger_norms = {"layer_norm1", "layer_norm2", "post_layernorm", "mm_soft_emb_norm"},
                 .both_ways = BothWays::in_all_layers};
  const ImageEncoder e(config.nested("vision_config"), false, path);
  add_siglip_tower(e, model, -1);
  const std::int64_t tokens = config.size("mm_tokens_per_image", 256, most::vocabulary);
  if (tokens > e.side * e.side) path.refused_key = "mm_tokens_per_image";
  const Part projector{"multi_modal_projector",
                       "MultiModalProjector",
                       {Part::norm("mm_soft_emb_norm", e.width, NormKind::rms_offset)},
                       {{"mm_input_projection_weight", {e.width, model.hidden_size}}}};
  add_tower(model, {running(projector, [tokens](PartModule& self, const Inputs& inputs) {
              const Tensor by_channel = contiguous(transpose(inputs.hidden, 1, 2));
              const Tensor pooled = transpose(pool_patches(by_channel, tokens), 1, 2);
              const Tensor normed = self["mm_soft_emb_norm"](pooled);
              const Tensor projected = matmul(normed, self.parameter(0), "image_features");
              return to(projected, inputs.hidden.dtype());
            })});
  path.encode = [](Module& wrapper, const Tensor& pixels) {
    const Tensor encoded = child_named(wrapper, "vision_tower")(pixels);
    return ImageFeatures{.merged = child_named(wrapper, "multi_modal_projector")(encoded), .other = {encoded}};
  };
  model.vision = e.vision(tokens);
  set_image_path(model, std::move(path));
}

void add_llava_towers(const ConfigReader& config, Architecture& model) {
  const ConfigReader vision = config.nested("vision_config");
  const std::string type = vision.text("model_type", "clip_vision_model");
  const bool is_clip = type == "clip_vision_model";
  if (!is_clip && type != "siglip_vision_model") vision.refuse("model_type");
  ImagePath path;
  const ImageEncoder e(vision, is_clip, path);
  (is_clip ? add_clip_tower : add_siglip_tower)(e, model, read_feature_layer(config, -2, e.layers, path));
  const std::int64_t features = std::max<std::int64_t>(1, config.length("vision_feature_layer")) * e.width;
  const bool bias = config.flag("multimodal_projector_bias", true);
  add_tower(model, {plain_mlp("multi_modal_projector", "LlavaMultiModalProjector",
                              Part::linear("linear_1", features, model.hidden_size, bias),
                              read_tower_activation(config, "projector_hidden_act", "gelu", path),
                              Part::linear("linear_2", model.hidden_size, model.hidden_size, bias))});
  const bool drops_first = config.text("vision_feature_select_strategy", "default") == "default";
  const std::int64_t tokens = e.side * e.side + (is_clip ? 1 : 0) - (drops_first ? 1 : 0);
  if (tokens == 0) path.refused_key = "vision_feature_select_strategy";
  path.encode = [drops_first, tokens](Module& wrapper, const Tensor& pixels) {
    ImageFeatures result;
    const Tensor encoded = call_for_all(child_named(wrapper, "vision_tower"), {pixels}, result.other);
    const Tensor chosen = drops_first ? slice(result.other.front(), 1, tokens) : result.other.front();
    result.other.push_back(encoded);
    result.merged = child_named(wrapper, "multi_modal_projector")(chosen);
    return result;
  };
  model.vision = e.vision(tokens);
  set_image_path(model, std::move(path));
}

}  // namespace memplan
