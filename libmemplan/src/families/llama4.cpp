#include "families/llama4.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "families/family.h"
#include "families/mixture.h"
#include "families/tower.h"

namespace memplan {
namespace {

// Attention in chunks needs a mask from the same length on as a window does.
void read_chunks(const ConfigReader& config, Architecture& model) {
  const std::vector<std::int64_t> rotated = config.counts("no_rope_layers");  // despite its name, 1 where there is one
  const std::vector<std::string> types = config.texts("layer_types");
  const auto interval = static_cast<std::size_t>(config.size("no_rope_layer_interval", 4, most::layers));
  constexpr std::string_view key = "attention_chunk_size";
  model.sliding_window = config.is_null(key) ? 0 : config.size(key, 8192, most::positions);
  for (std::size_t i = 0; i < model.sliding_layers.size(); ++i) {
    const bool rotates = i < rotated.size() ? rotated[i] != 0 : (i + 1) % interval != 0;
    model.unrotated_layers.push_back(!rotates);
    const bool chunked = i < types.size() ? types[i] == "chunked_attention" : rotates;
    model.sliding_layers[i] = chunked && model.sliding_window > 0;
  }
  model.always_makes_full_mask = true;
}

MixtureOfExperts read_experts(const ConfigReader& config, const Architecture& model) {
  MixtureOfExperts mixture =
      read_mixture(config, model, MixtureKind::llama4,
                   {{"num_local_experts", 16}, {"num_experts_per_tok", 1}, {"intermediate_size", 8192}});
  mixture.shared_width = mixture.width;
  mixture.has_router_loss = mixture.once_modules = mixture.peft_knows_old_names = false;
  const auto step = static_cast<std::size_t>(config.size("interleave_moe_layer_step", 1, most::layers));
  for (std::size_t i = 0; i < mixture.sparse_layers.size(); ++i) {
    mixture.sparse_layers[i] = !config.has("moe_layers") && (i + 1) % step == 0;
  }
  for (const std::int64_t layer : config.counts("moe_layers")) {
    if (layer < model.layers) mixture.sparse_layers[static_cast<std::size_t>(layer)] = true;
  }
  return mixture;
}

Part vision_tower(const ConfigReader& config) {
  const std::int64_t width = config.size("hidden_size", 768, most::hidden);
  const std::int64_t inner = config.size("intermediate_size", 5632, most::intermediate);
  const std::int64_t patch = config.size("patch_size", 14, 256);
  const std::int64_t across = config.size("image_size", 448, 8192) / patch;
  const std::int64_t projected = config.size("projector_output_dim", 4096, most::hidden);
  Part layer{"",
             "Llama4VisionEncoderLayer",
             {{"self_attn",
               "VisionAttention",
               {Part::linear("q_proj", width, width), Part::linear("k_proj", width, width),
                Part::linear("v_proj", width, width), Part::linear("o_proj", width, width)}},
              {"mlp", "VisionMLP", {Part::linear("fc1", width, inner), Part::linear("fc2", inner, width)}},
              Part::layer_norm("input_layernorm", width),
              Part::layer_norm("post_attention_layernorm", width)}};
  Part adapter{"mlp",
               "VisionMLP",
               {Part::linear("fc1", inner, config.size("projector_input_dim", 4096, most::hidden), false),
                Part::linear("fc2", projected, projected, false)}};
  Part patches = Part::linear("linear", config.size("num_channels", 3, 64) * patch * patch, width, false);
  Part layers = Part::list("layers", config.size("num_hidden_layers", 34, most::layers), std::move(layer));
  return {"vision_model",
          "VisionModel",
          {{"patch_embedding", "UnfoldConvolution", {std::move(patches)}},
           Part::layer_norm("layernorm_pre", width),
           Part::layer_norm("layernorm_post", width),
           {"model", "VisionEncoder", {std::move(layers)}},
           {"vision_adapter", "VisionPixelShuffleMLP", {std::move(adapter)}}},
          {{"class_embedding", {width}}, {"positional_embedding_vlm", {across * across + 1, width}}}};
}

}  // namespace

Architecture read_llama4_text(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {.vocab_size = 202048,
                                                .hidden_size = 5120,
                                                .layers = 48,
                                                .heads = 40,
                                                .kv_heads = 8,
                                                .head_dim = 128,
                                                .max_positions = 131072});
  model.intermediate_size = config.size("intermediate_size_mlp", 16384, most::intermediate);
  model.supports_flash = false;
  read_attention_bias(config, model);
  read_chunks(config, model);
  set_mixture(model, read_experts(config, model));
  Llama4Details details;
  details.normalizes_rotated = config.flag("use_qk_norm", true);
  details.scales_unrotated = config.flag("attn_temperature_tuning", true);
  model.details = std::make_shared<const Llama4Details>(details);
  return model;
}

Architecture read_llama4(const ConfigReader& config) {
  Architecture model = read_family(config.nested("text_config"), "llama4_text");
  model.paths.decoder = "language_model.model";
  model.paths.head = "language_model.lm_head";
  model.other_layer_classes = {"Llama4VisionEncoderLayer"};
  model.auto_class_drops_towers = true;
  const ConfigReader vision = config.nested("vision_config");
  add_tower(model, {vision_tower(vision), ""});
  Part projection =
      Part::linear("linear_1", vision.size("vision_output_dim", 7680, most::hidden), model.hidden_size, false);
  add_tower(model, {Part{"multi_modal_projector", "MultiModalProjector", {std::move(projection)}}, ""});
  return model;
}

}  // namespace memplan
