#include "families/gemma4.h"

#include <memory>
#include <string>
#include <utility>

#include "families/family.h"
#include "families/mixture.h"
#include "families/tower.h"

namespace memplan {
namespace {

Part clippable(std::string name, std::int64_t in, std::int64_t out) {
  return {std::move(name), "Gemma4ClippableLinear", {Part::linear("linear", in, out, false)}};
}

Part vision_layer(const ConfigReader& config, std::int64_t width) {
  const std::int64_t inner = config.size("intermediate_size", 3072, most::intermediate);
  const std::int64_t head = config.size("head_dim", 64, most::head_dim);
  const std::int64_t queries = head * config.size("num_attention_heads", 12, most::heads);
  const std::int64_t keys = head * config.size("num_key_value_heads", 12, most::heads);
  return {"",
          "Gemma4VisionEncoderLayer",
          {{"self_attn",
            "VisionAttention",
            {clippable("q_proj", width, queries), clippable("k_proj", width, keys), clippable("v_proj", width, keys),
             clippable("o_proj", queries, width), Part::rms_norm("q_norm", head), Part::rms_norm("k_norm", head)}},
           {"mlp",
            "VisionMLP",
            {clippable("gate_proj", width, inner), clippable("up_proj", width, inner),
             clippable("down_proj", inner, width)}},
           Part::rms_norm("input_layernorm", width),
           Part::rms_norm("post_attention_layernorm", width),
           Part::rms_norm("pre_feedforward_layernorm", width),
           Part::rms_norm("post_feedforward_layernorm", width)}};
}

void add_vision(const ConfigReader& config, Architecture& model) {
  const std::int64_t width = config.size("hidden_size", 768, most::hidden);
  const std::int64_t patch = config.size("patch_size", 16, 256);
  const std::int64_t positions = config.size("position_embedding_size", 10240, most::vocabulary);
  Part embedder{"patch_embedder",
                "Gemma4VisionPatchEmbedder",
                {Part::linear("input_proj", 3 * patch * patch, width, false)},
                {{"position_embedding_table", {2, positions, width}}}};
  Part layers = Part::list("layers", config.size("num_hidden_layers", 16, most::layers), vision_layer(config, width));
  Part encoder{"encoder", "VisionEncoder", {std::move(layers)}};
  add_tower(model, {Part{"vision_tower", "VisionModel", {std::move(embedder), std::move(encoder)}}});
  Part projection = Part::linear("embedding_projection", width, model.hidden_size, false);
  add_tower(model, {Part{"embed_vision", "MultimodalEmbedder", {std::move(projection)}}, "model", true});
}

}  // namespace

Architecture read_gemma4_text(const ConfigReader& config) {
  if (config.count("hidden_size_per_layer_input", 256) > 0) config.refuse("hidden_size_per_layer_input");
  if (config.count("num_kv_shared_layers", 0) > 0) config.refuse("num_kv_shared_layers");
  if (config.text("use_bidirectional_attention", "") == "all") config.refuse("use_bidirectional_attention");
  if (config.has("per_layer_config")) config.refuse("per_layer_config");
  Architecture model = read_llama_like(config, {.vocab_size = 262144,
                                                .hidden_size = 2304,
                                                .intermediate_size = 9216,
                                                .layers = 30,
                                                .heads = 8,
                                                .kv_heads = 4,
                                                .head_dim = 256,
                                                .max_positions = 131072,
                                                .tied = true,
                                                .activation_key = "hidden_activation",
                                                .activation = "gelu_pytorch_tanh"});
  model.other_layer_classes = {"Gemma4VisionEncoderLayer", "Gemma4VisionPatchEmbedder", "Gemma4AudioLayer"};
  read_attention_bias(config, model);
  model.norm = NormKind::rms_float;
  model.embedding_scale = EmbeddingScale::in_embedding;
  model.softcaps_logits = config.has("final_logit_softcapping");
  model.sliding_window = read_window(config, 512);
  for (std::size_t i = 0; i < model.sliding_layers.size(); ++i) model.sliding_layers[i] = (i + 1) % 6 != 0;
  read_layer_types(config, model);
  model.sliding_layers.back() = false;

  Gemma4Details details;
  details.keys_are_values = config.flag("attention_k_eq_v", false);
  model.full_head_dim = config.size("global_head_dim", 512, most::head_dim);
  constexpr std::string_view heads_key = "num_global_key_value_heads";
  details.full_kv_heads =
      details.keys_are_values ? config.size(heads_key, model.kv_heads, most::heads) : model.kv_heads;
  if (model.heads % details.full_kv_heads != 0) config.reject(heads_key, "must divide num_attention_heads");
  if (model.full_head_dim % 2 != 0) config.reject("global_head_dim", "must be even");
  model.details = std::make_shared<const Gemma4Details>(details);

  if (!config.flag("enable_moe_block", false)) return model;
  const MixtureKeys keys{{"num_experts", 1}, {"top_k_experts", 1}, {"moe_intermediate_size", 1}};
  for (const MixtureKeys::Key& key : {keys.experts, keys.active, keys.width}) {
    if (!config.has(key.name)) config.reject(key.name, "is missing");
  }
  MixtureOfExperts mixture = read_mixture(config, model, MixtureKind::gemma4, keys);
  mixture.normalizes = true;
  mixture.has_router_loss = mixture.once_modules = mixture.peft_knows_old_names = false;
  set_mixture(model, std::move(mixture));
  return model;
}

Architecture read_gemma4(const ConfigReader& config) {
  Architecture model = read_family(config.nested("text_config"), "gemma4_text");
  if (config.has("audio_config")) config.refuse("audio_config");
  model.tied_embeddings = config.flag("tie_word_embeddings", true);
  model.wrapper_passes_use_cache = true;
  model.paths.decoder = "model.language_model";
  model.default_lora_targets.clear();
  for (int i = 0; i < model.layers; ++i) {  // PEFT's pattern keeps out of the tower, whose layers it cannot adapt
    const std::string attention = "language_model.layers." + std::to_string(i) + ".self_attn.";
    model.default_lora_targets.push_back(attention + "q_proj");
    model.default_lora_targets.push_back(attention + "v_proj");
  }
  if (config.has("vision_config")) add_vision(config.nested("vision_config"), model);
  return model;
}

}  // namespace memplan
