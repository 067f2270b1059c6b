// Qwen3-Next and Qwen3.5.
#include "spec/linear_attention.h"

#include <memory>
#include <string>
#include <utility>

#include "families/family.h"
#include "families/mixture.h"
#include "families/tower.h"

namespace memplan {
namespace {

constexpr std::int64_t most_filter_length = 1024;

Architecture read_hybrid(const ConfigReader& config, ConfigDefaults defaults, bool joint_projections) {
  defaults.heads = 16;
  defaults.head_dim = 256;
  defaults.max_positions = 32768;
  Architecture model = read_llama_like(config, defaults);
  read_attention_bias(config, model);
  model.norm = NormKind::rms_offset;
  model.rotary_width = read_rotary_width(config, model.head_dim, 0.25);
  model.default_lora_targets = {};

  LinearAttention linear{.key_heads = config.size("linear_num_key_heads", 16, most::heads),
                         .value_heads = config.size("linear_num_value_heads", 32, most::heads),
                         .key_dim = config.size("linear_key_head_dim", 128, most::head_dim),
                         .value_dim = config.size("linear_value_head_dim", 128, most::head_dim),
                         .filter_length = config.size("linear_conv_kernel_dim", 4, most_filter_length),
                         .joint_projections = joint_projections};
  if (linear.value_heads % linear.key_heads != 0) {
    config.reject("linear_num_key_heads", "must divide linear_num_value_heads");
  }
  const std::vector<std::string> types = config.texts("layer_types");
  const auto interval = static_cast<std::size_t>(config.size("full_attention_interval", 4, most::layers));
  for (std::size_t i = 0; i < model.sliding_layers.size(); ++i) {
    linear.layers.push_back(i < types.size() ? types[i] == "linear_attention" : (i + 1) % interval != 0);
  }
  model.linear_attention = std::make_shared<const LinearAttention>(std::move(linear));
  return model;
}

MixtureOfExperts read_with_shared_expert(const ConfigReader& config, const Architecture& model, std::int64_t experts,
                                         std::int64_t active) {
  const MixtureKeys keys{{"num_experts", experts}, {"num_experts_per_tok", active}, {"moe_intermediate_size", 512}};
  MixtureOfExperts mixture = read_qwen_mixture(config, model, keys, true);
  mixture.shared_width = config.size("shared_expert_intermediate_size", 512, most::intermediate);
  return mixture;
}

Part vision_tower(const ConfigReader& config, const std::string& block_class) {
  const std::int64_t width = config.size("hidden_size", 1152, most::hidden);
  const std::int64_t inner = config.size("intermediate_size", 4304, most::intermediate);
  const std::int64_t patch = config.size("patch_size", 16, 256);
  const std::int64_t pixels =
      config.size("in_channels", 3, 64) * config.size("temporal_patch_size", 2, 64) * patch * patch;
  const std::int64_t merge = config.size("spatial_merge_size", 2, 16);
  const std::int64_t merged = width * merge * merge;
  Part block{
      "",
      block_class,
      {Part::layer_norm("norm1", width),
       Part::layer_norm("norm2", width),
       {"attn", "VisionAttention", {Part::linear("qkv", width, 3 * width), Part::linear("proj", width, width)}},
       {"mlp", "VisionMLP", {Part::linear("linear_fc1", width, inner), Part::linear("linear_fc2", inner, width)}}}};
  return {"visual",
          "VisionModel",
          {{"patch_embed", "VisionPatchEmbed", {Part::convolution("proj", pixels, width)}},
           Part::embedding("pos_embed", config.size("num_position_embeddings", 2304, most::vocabulary), width),
           Part::list("blocks", config.size("depth", 27, most::layers), std::move(block)),
           {"merger",
            "VisionPatchMerger",
            {Part::layer_norm("norm", width), Part::linear("linear_fc1", merged, merged),
             Part::linear("linear_fc2", merged, config.size("out_hidden_size", 3584, most::hidden))}}}};
}

Architecture read_wrapper(const ConfigReader& config, std::string_view text_type, const std::string& block_class) {
  Architecture model = read_family(config.nested("text_config"), text_type);
  model.tied_embeddings = config.flag("tie_word_embeddings", model.tied_embeddings);
  model.paths.decoder = "model.language_model";
  model.other_layer_classes = {block_class};
  model.auto_class_drops_towers = true;
  add_tower(model, {vision_tower(config.nested("vision_config"), block_class)});
  return model;
}

}  // namespace

Architecture read_qwen3_next(const ConfigReader& config) {
  Architecture model = read_hybrid(
      config, {.vocab_size = 151936, .hidden_size = 2048, .intermediate_size = 5632, .layers = 48, .kv_heads = 2},
      true);
  set_mixture(model, read_with_shared_expert(config, model, 512, 10));
  return model;
}

Architecture read_qwen3_5_text(const ConfigReader& config) {
  return read_hybrid(config, {.vocab_size = 248320, .intermediate_size = 12288, .kv_heads = 4}, false);
}

Architecture read_qwen3_5_moe_text(const ConfigReader& config) {
  Architecture model =
      read_hybrid(config, {.vocab_size = 248320, .hidden_size = 2048, .layers = 40, .kv_heads = 2}, false);
  MixtureOfExperts mixture = read_with_shared_expert(config, model, 256, 8);
  mixture.once_modules = mixture.peft_knows_old_names = false;
  set_mixture(model, std::move(mixture));
  return model;
}

Architecture read_qwen3_5(const ConfigReader& config) {
  return read_wrapper(config, "qwen3_5_text", "Qwen3_5VisionBlock");
}

Architecture read_qwen3_5_moe(const ConfigReader& config) {
  return read_wrapper(config, "qwen3_5_moe_text", "Qwen3_5MoeVisionBlock");
}

}  // namespace memplan
