#include "families/family.h"
#include "families/vision.h"

namespace memplan {
namespace {

Architecture read_gemma_like(const ConfigReader& config, const ConfigDefaults& defaults) {
  Architecture model = read_llama_like(config, defaults);
  if (config.flag("use_bidirectional_attention", false)) config.refuse("use_bidirectional_attention");
  read_attention_bias(config, model);
  model.norm = NormKind::rms_offset;
  model.embedding_scale = EmbeddingScale::in_embedding;
  return model;
}

// Gemma 2 and 3: of each `period` layers, all but the last slide.
Architecture read_windowed_gemma(const ConfigReader& config, ConfigDefaults defaults, std::int64_t period) {
  defaults.hidden_size = 2304;
  defaults.intermediate_size = 9216;
  defaults.layers = 26;
  defaults.heads = 8;
  defaults.kv_heads = 4;
  defaults.head_dim = 256;
  defaults.tied = true;
  defaults.activation_key = "hidden_activation";
  defaults.activation = "gelu_pytorch_tanh";
  Architecture model = read_gemma_like(config, defaults);
  model.norm_placement = NormPlacement::around;
  model.sliding_window = read_window(config);
  for (int i = 0; i < model.layers; ++i) model.sliding_layers[static_cast<std::size_t>(i)] = (i + 1) % period != 0;
  read_layer_types(config, model);
  model.always_makes_full_mask = true;
  return model;
}

}  // namespace

Architecture read_gemma(const ConfigReader& config) {
  return read_gemma_like(config, {.vocab_size = 256000,
                                  .hidden_size = 3072,
                                  .intermediate_size = 24576,
                                  .layers = 28,
                                  .heads = 16,
                                  .kv_heads = 16,
                                  .head_dim = 256,
                                  .max_positions = 8192,
                                  .tied = true,
                                  .activation = "gelu"});
}

Architecture read_gemma2(const ConfigReader& config) {
  Architecture model = read_windowed_gemma(config, {.vocab_size = 256000, .max_positions = 8192}, 2);
  model.softcaps_attention = !config.is_null("attn_logit_softcapping");
  model.softcaps_logits = !config.is_null("final_logit_softcapping");
  return model;
}

// Its attention never passes attn_logit_softcapping on.
Architecture read_gemma3_text(const ConfigReader& config) {
  Architecture model = read_windowed_gemma(config, {.vocab_size = 262208, .max_positions = 131072},
                                           config.size("sliding_window_pattern", 6, most::positions));
  model.softcaps_logits = config.has("final_logit_softcapping");
  model.qk_norm = QkNorm::each_head_transposed;
  model.rotary_by_layer_type = true;
  return model;
}

Architecture read_gemma3(const ConfigReader& config) {
  Architecture model = as_wrapped(read_family(config.nested("text_config"), "gemma3_text"));
  model.tied_embeddings = config.flag("tie_word_embeddings", true);
  model.softcaps_logits = false;
  model.always_makes_full_mask = false;
  const std::int64_t width = add_siglip_tower(config.nested("vision_config"), model);
  add_tower(model, {{"multi_modal_projector",
                     "MultiModalProjector",
                     {Part::rms_norm("mm_soft_emb_norm", width)},
                     {{"mm_input_projection_weight", {width, model.hidden_size}}}}});
  return model;
}

}  // namespace memplan
