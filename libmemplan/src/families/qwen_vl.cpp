// Qwen2-VL, Qwen2.5-VL and Qwen3-VL. AutoModelForCausalLM has no class for them: these are the whole wrappers, which
// TRL and AutoModelForImageTextToText build.
#include <string>
#include <utility>
#include <vector>

#include "families/family.h"
#include "families/reading/llama_like.h"
#include "families/reading/vision.h"

namespace memplan {
namespace {

Architecture as_qwen_wrapper(const ConfigReader& config, Architecture text) {
  Architecture model = as_wrapped(std::move(text));
  model.tied_embeddings = model.tied_embeddings || config.flag("tie_word_embeddings", false);
  model.rotary_in_sections = true;
  return model;
}

// Older files have the language model's keys at the top.
Architecture read_qwen2_vl_text(const ConfigReader& config) {
  const ConfigReader text = config.has("text_config") ? config.nested("text_config") : config;
  Architecture model = read_llama_like(text, {.vocab_size = 152064,
                                              .hidden_size = 8192,
                                              .intermediate_size = 29568,
                                              .layers = 80,
                                              .heads = 64,
                                              .kv_heads = 8,
                                              .max_positions = 32768});
  model.qkv_bias = true;
  model.checkpoint_dtype = text.dtype();
  if (text.flag("use_sliding_window", false)) {
    model.sliding_window = read_window(text);
    slide_from_layer(text, model, 80);
    read_layer_types(text, model);
    model.always_makes_full_mask = true;
  }
  return as_qwen_wrapper(config, std::move(model));
}

Part patch_embedding(const ConfigReader& vision, std::int64_t patch_size, std::int64_t width, bool bias) {
  const std::int64_t frames = vision.size("temporal_patch_size", 2, 64);
  const std::int64_t values = frames * read_patch_values(vision, "in_channels", patch_size);
  return {"patch_embed", "PatchEmbed", {Part::convolution("proj", values, width, bias)}};
}

std::int64_t merged_width(const ConfigReader& vision, std::int64_t width) {
  const std::int64_t edge = vision.size("spatial_merge_size", 2, 8);
  return width * edge * edge;
}

using MakeNorm = Part (*)(std::string name, std::int64_t width);

Part vision_blocks(const ConfigReader& vision, Architecture& model, const std::string& class_name, std::int64_t depth,
                   MakeNorm norm, std::vector<Part> mlp) {
  const std::int64_t width = mlp.back().parameters[0].second[0];
  const Part attention{
      "attn", "VisionAttention", {Part::linear("qkv", width, 3 * width), Part::linear("proj", width, width)}};
  model.other_layer_classes = {class_name};
  return Part::list(
      "blocks", vision.size("depth", depth, most::layers),
      {"", class_name, {norm("norm1", width), norm("norm2", width), attention, {"mlp", "VisionMlp", std::move(mlp)}}});
}

Part qwen2_merger(const ConfigReader& vision, MakeNorm norm, std::int64_t width, std::int64_t out) {
  const std::int64_t merged = merged_width(vision, width);
  const Part mlp{"mlp", "Sequential", {Part::linear("0", merged, merged), Part::linear("2", merged, out)}};
  return {"merger", "PatchMerger", {norm("ln_q", width), mlp}};
}

Architecture read_qwen2_vl(const ConfigReader& config) {
  Architecture model = read_qwen2_vl_text(config);
  const ConfigReader vision = config.nested("vision_config");
  const std::int64_t width = vision.size("embed_dim", 1280, most::hidden);
  const std::int64_t inner = width * vision.size("mlp_ratio", 4, 8);
  const Part blocks = vision_blocks(vision, model, "Qwen2VLVisionBlock", 32, Part::layer_norm,
                                    {Part::linear("fc1", width, inner), Part::linear("fc2", inner, width)});
  const Part merger = qwen2_merger(vision, Part::layer_norm, width, vision.size("hidden_size", 3584, most::hidden));
  add_tower(model, {{"visual", "VisionModel", {patch_embedding(vision, 14, width, false), blocks, merger}}});
  model.vision = read_qwen_vision(vision, 14);
  return model;
}

Architecture read_qwen2_5_vl(const ConfigReader& config) {
  Architecture model = read_qwen2_vl_text(config);
  const ConfigReader vision = config.nested("vision_config");
  const std::int64_t width = vision.size("hidden_size", 3584, most::hidden);
  const std::int64_t inner = vision.size("intermediate_size", 3420, most::intermediate);
  const Part blocks = vision_blocks(vision, model, "Qwen2_5_VLVisionBlock", 32, Part::rms_norm,
                                    {Part::linear("gate_proj", width, inner), Part::linear("up_proj", width, inner),
                                     Part::linear("down_proj", inner, width)});
  const Part merger = qwen2_merger(vision, Part::rms_norm, width, vision.size("out_hidden_size", 3584, most::hidden));
  add_tower(model, {{"visual", "VisionModel", {patch_embedding(vision, 14, width, false), blocks, merger}}});
  model.vision = read_qwen_vision(vision, 14);
  return model;
}

void add_qwen3_tower(const ConfigReader& vision, Architecture& model, const std::string& block_class,
                     std::int64_t deep_mergers) {
  const std::int64_t width = vision.size("hidden_size", 1152, most::hidden);
  const std::int64_t inner = vision.size("intermediate_size", 4304, most::intermediate);
  const std::int64_t merged = merged_width(vision, width);
  const auto merger = [&](std::int64_t normed) {
    return Part{"merger",
                "VisionPatchMerger",
                {Part::layer_norm("norm", normed), Part::linear("linear_fc1", merged, merged),
                 Part::linear("linear_fc2", merged, vision.size("out_hidden_size", 3584, most::hidden))}};
  };
  const Part positions =
      Part::embedding("pos_embed", vision.size("num_position_embeddings", 2304, most::vocabulary), width);
  const Part blocks =
      vision_blocks(vision, model, block_class, 27, Part::layer_norm,
                    {Part::linear("linear_fc1", width, inner), Part::linear("linear_fc2", inner, width)});
  add_tower(model, {{"visual",
                     "VisionModel",
                     {patch_embedding(vision, 16, width, true), positions, blocks, merger(width),
                      Part::list("deepstack_merger_list", deep_mergers, merger(merged))}}});
}

Architecture read_qwen3_vl(const ConfigReader& config) {
  Architecture model = as_qwen_wrapper(config, read_family(config.nested("text_config"), "qwen3"));
  model.tied_embeddings = config.flag("tie_word_embeddings", false);
  model.has_tensor_parallel_plan = false;
  const ConfigReader vision = config.nested("vision_config");
  constexpr std::string_view deep = "deepstack_visual_indexes";
  add_qwen3_tower(vision, model, "Qwen3VLVisionBlock", vision.has(deep) ? vision.length(deep) : 3);
  model.vision = read_qwen_vision(vision, 16);
  return model;
}

}  // namespace

Family qwen2_vl_family() {
  using enum KernelPart;
  return {
      .model_type = "qwen2_vl",
      .layer_class = "Qwen2VLDecoderLayer",
      .read = read_qwen2_vl,
      .blocks = llama_blocks,
      .first_transformers = Version{4, 45},
      .sdpa = sdpa_from_the_start,
      .classifier = never,
      .quirks = Quirks{{Quirk::checkpointed_from_outside, before({4, 53})}},
      .kernels = Kernels{{"liger", {linear_cross_entropy, rotary, gated_mlp, norms}}},
  };
}

Family qwen2_5_vl_family() {
  using enum KernelPart;
  return {
      .model_type = "qwen2_5_vl",
      .layer_class = "Qwen2_5_VLDecoderLayer",
      .read = read_qwen2_5_vl,
      .blocks = llama_blocks,
      .first_transformers = Version{4, 49},
      .sdpa = sdpa_from_the_start,
      .classifier = never,
      .quirks = Quirks{{Quirk::checkpointed_from_outside, before({4, 53})}},
      .kernels = Kernels{{"liger", {linear_cross_entropy, rotary, gated_mlp, norms}}},
  };
}

Family qwen3_vl_family() {
  using enum KernelPart;
  return {
      .model_type = "qwen3_vl",
      .layer_class = "Qwen3VLTextDecoderLayer",
      .read = read_qwen3_vl,
      .blocks = language_models_blocks,
      .first_transformers = Version{4, 57},
      .sdpa = sdpa_from_the_start,
      .classifier = never,
      .quirks = Quirks{},
      .kernels = Kernels{{"liger", {linear_cross_entropy, rotary, norms, head_norms}}},
  };
}

}  // namespace memplan
