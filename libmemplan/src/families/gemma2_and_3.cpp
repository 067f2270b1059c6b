// Gemma 2 and 3 are traits alone, but for how older releases mask their sliding layers.
#include "families/family.h"
#include "families/reading/llama_like.h"
#include "families/reading/vision.h"
#include "families/towers/towers.h"
#include "nn/decoder.h"
#include "nn/decoder_layer.h"
#include "nn/mask.h"
#include "torch/ops.h"

namespace memplan {
namespace {

// The model makes one mask, and each sliding layer a narrower copy of it.
bool gemma_layers_cut_their_windows(const Stack& stack) { return stack.transformers < Version{4, 53}; }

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
  Architecture model = read_llama_like(config, defaults);
  if (config.flag("use_bidirectional_attention", false)) config.refuse("use_bidirectional_attention");
  read_attention_bias(config, model);
  model.norm = NormKind::rms_offset;
  model.embedding_scale = EmbeddingScale::in_embedding;
  model.norm_placement = NormPlacement::around;
  model.sliding_window = read_window(config);
  slide_all_but_every(model, period);
  read_layer_types(config, model);
  model.always_makes_full_mask = true;
  return model;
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
  add_gemma3_towers(config, model);
  return model;
}

class SharedMaskDecoder : public Decoder {
 public:
  using Decoder::Decoder;

 protected:
  void add_masks(LayerInputs& inputs, const TokenBatch& batch, const Tensor& embeddings) const override {
    inputs.full.mask = inputs.sliding.mask = causal_mask(spec(), batch, embeddings, 0);
  }
};

class WindowCuttingLayer : public DecoderLayer {
 public:
  using DecoderLayer::DecoderLayer;

 protected:
  Tensor forward(const Inputs& inputs) override {
    if (!inputs.mask || inputs.mask.rank() < 4) return DecoderLayer::forward(inputs);
    const Tensor& mask = inputs.mask;
    const Tensor outside = empty_like(empty_beside(mask, mask.shape(), DType::boolean, "mask"), "mask");
    Inputs narrowed = inputs;
    narrowed.mask = empty_like(outside, mask.dtype(), "mask");
    narrowed.mask.relabel(Category::attention);
    return DecoderLayer::forward(narrowed);
  }
};

Blocks gemma2_blocks() {
  Blocks blocks = llama_blocks();
  blocks.decoder = [](Module& parent, std::string name, const Architecture& a) -> Decoder& {
    const bool shared = gemma_layers_cut_their_windows(parent.process().stack());
    return (shared ? Blocks::add_decoder<SharedMaskDecoder> : Blocks::add_decoder<Decoder>)(parent, std::move(name), a);
  };
  blocks.layer = [](Module& parent, std::string name, const Architecture& a, int layer) -> Module& {
    const bool cuts = a.slides(layer) && gemma_layers_cut_their_windows(parent.process().stack());
    return (cuts ? Blocks::add<WindowCuttingLayer> : Blocks::add<DecoderLayer>)(parent, std::move(name), a, layer);
  };
  return blocks;
}

}  // namespace

Family gemma2_family() {
  using enum KernelPart;
  return {
      .model_type = "gemma2",
      .layer_class = "Gemma2DecoderLayer",
      .read = read_gemma2,
      .blocks = gemma2_blocks,
      .first_transformers = Version{4, 42},
      .sdpa = VersionRange{sdpa_from_the_start.least, {5, 21}},
      .classifier = always,
      .quirks = Quirks{{Quirk::loss_takes_token_count, {{4, 46, 2}, {4, 47, 1}}},
                       {Quirk::eager_by_default, {{4, 45}, {4, 48}}},
                       {Quirk::sliding_layers_copy_mask, before({4, 53})},
                       {Quirk::skips_cache_in_training, before({5, 0})},
                       {Quirk::checkpointed_from_outside, before({4, 53})}},
      .kernels =
          Kernels{{"liger", {linear_cross_entropy, rotary, gated_mlp, norms, layer_norms_copy, final_norm_copies}}},
  };
}

Family gemma3_text_family() {
  using enum KernelPart;
  return {
      .model_type = "gemma3_text",
      .layer_class = "Gemma3DecoderLayer",
      .read = read_gemma3_text,
      .blocks = gemma2_blocks,
      .first_transformers = Version{4, 50},
      .sdpa = sdpa_from_the_start,
      .classifier = since({4, 57}),
      .quirks = Quirks{{Quirk::sliding_layers_copy_mask, before({4, 53})},
                       {Quirk::names_tower_layers, before({5, 15})},
                       {Quirk::skips_cache_in_training, before({5, 0})},
                       {Quirk::misnames_base_model, before({5, 0})},
                       {Quirk::checkpointed_from_outside, before({4, 53})}},
      .kernels =
          Kernels{{"liger",
                   {linear_cross_entropy, rotary, gated_mlp, norms, head_norms, layer_norms_copy, final_norm_copies}}},
  };
}

Family gemma3_family() {
  using enum KernelPart;
  return {
      .model_type = "gemma3",
      .layer_class = language_models_layers,
      .read = read_gemma3,
      .blocks = language_models_blocks,
      .first_transformers = Version{4, 50},
      .sdpa = sdpa_from_the_start,
      .classifier = always,
      .quirks = Quirks{{Quirk::loss_picks_attended_tokens, before({5, 17})},
                       {Quirk::refuses_flash, since({5, 24})},
                       {Quirk::sliding_layers_copy_mask, before({4, 53})},
                       {Quirk::checkpointed_from_outside, before({4, 53})}},
      .kernels =
          Kernels{{"liger",
                   {linear_cross_entropy, rotary, gated_mlp, norms, head_norms, layer_norms_copy, final_norm_copies}}},
  };
}

}  // namespace memplan
