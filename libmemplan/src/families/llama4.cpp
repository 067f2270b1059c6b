// Llama 4. Every expert computes every token, and the scores of those not chosen are zero.
#include <array>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "families/family.h"
#include "families/reading/llama_like.h"
#include "families/reading/mixture.h"
#include "families/reading/tower.h"
#include "nn/activation.h"
#include "nn/attention.h"
#include "nn/decoder.h"
#include "nn/experts/parametrized.h"
#include "nn/mlp.h"
#include "nn/paired_rotary.h"
#include "spec/mixture.h"
#include "torch/ops.h"
#include "torch/selection.h"

namespace memplan {
namespace {

bool llama4_router_returns_a_pair(const Stack& stack) { return stack.transformers >= Version{4, 54}; }

struct Llama4Details : FamilyDetails {
  bool normalizes_rotated = true;  // queries and keys, in the layers with rotary positions
  bool scales_unrotated = true;    // queries by their position, in the others
};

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

class Llama4Attention : public AttentionModule {
 public:
  Llama4Attention(Module& parent, std::string name, const Architecture& a, int layer)
      : AttentionModule(parent, std::move(name), a, layer),
        query_(add_child<Linear>("q_proj", a.hidden_size, a.heads * a.head_dim, a.qkv_bias)),
        key_(add_child<Linear>("k_proj", a.hidden_size, a.kv_heads * a.head_dim, a.qkv_bias)),
        value_(add_child<Linear>("v_proj", a.hidden_size, a.kv_heads * a.head_dim, a.qkv_bias)),
        output_(add_child<Linear>("o_proj", a.heads * a.head_dim, a.hidden_size, a.output_bias)) {}

 protected:
  Tensor forward(const Inputs& inputs) override {
    const Tensor& x = inputs.hidden;
    const auto& details = architecture().details_as<Llama4Details>();
    const Shape heads{x.size(0), x.size(1), -1, architecture().head_dim};
    Tensor query = reshape(query_(x), heads);
    Tensor key = reshape(key_(x), heads);
    Tensor value = split_heads(value_(x));
    if (!architecture().unrotated_layers[static_cast<std::size_t>(layer())]) {
      // A kernel turns both where they lie.
      if (rotary_kernel == nullptr) rotate_as_complex(query, key, unsqueeze(inputs.cos, 2));
      if (details.normalizes_rotated) {
        query = unweighted_rms_norm(query);
        key = unweighted_rms_norm(key);
      }
    } else if (details.scales_unrotated) {
      const Tensor scales = empty_beside(x, {1, x.size(1), 1, 1}, DType::float32, "temperatures");
      query = to(mul(query, scales), query.dtype());
    }
    key = transpose(key, 1, 2);
    update_cache(key, value, inputs);
    return output_(attend_and_merge(transpose(query, 1, 2), key, value, inputs));
  }

 private:
  Linear& query_;
  Linear& key_;
  Linear& value_;
  Linear& output_;
};

class Llama4Experts : public Parametrized {
 public:
  Llama4Experts(Module& parent, const Architecture& a)
      : Parametrized(parent, "experts", "Llama4TextExperts"), activation_(a.activation) {
    add_parameter("gate_up_proj", {a.mixture->experts, a.hidden_size, 2 * a.mixture->width});
    add_parameter("down_proj", {a.mixture->experts, a.mixture->width, a.hidden_size});
  }

 protected:
  Tensor compute(const Tensor& x) override {
    const Tensor gate_up = matmul(x, weight(0), "output");
    const std::int64_t half = gate_up.size(-1) / 2;
    const std::vector<Tensor> parts = split(gate_up, -1, std::array{half, half});
    const Tensor gated = mul(parts[1], activate(activation_, parts[0]), "gated");
    return matmul(gated, weight(1), "output");
  }

 private:
  Activation activation_;
};

class Llama4Moe : public Module {
 public:
  Llama4Moe(Module& parent, std::string name, const Architecture& a)
      : Module(parent, std::move(name), "Llama4TextMoe"),
        mixture_(*a.mixture),
        experts_(add_child<Llama4Experts>(a)),
        router_(add_child<Linear>("router", a.hidden_size, mixture_.experts)),
        shared_(add_child<GatedMlp>("shared_expert", a, GatedMlp::Width{mixture_.shared_width})) {}

 protected:
  Tensor forward(const Inputs& inputs) override {
    if (router_.adapter && llama4_router_returns_a_pair(process().stack()) && !failed_) {
      process().raise(FaultKind::adapter_on_router, router_.path());
      failed_ = true;
    }
    const Tensor x = reshape(inputs.hidden, {-1, inputs.hidden.size(-1)});
    const Tensor logits = router_(x);
    Tensor scores = to(scatter(logits, top_k(logits, mixture_.active)), DType::float32);
    scores = to(sigmoid(scores), logits.dtype());
    Tensor copies = repeat_interleave(unsqueeze(x, 0), 0, mixture_.experts);
    copies = mul(copies, reshape(contiguous(transpose(scores, 0, 1)), {mixture_.experts, -1, 1}), "routed");
    const Tensor routed = experts_(copies);
    const Tensor shared = shared_(x);
    return reshape(add_in_place(shared, reshape(sum(routed, 0), x.shape())), inputs.hidden.shape());
  }

 private:
  const MixtureOfExperts& mixture_;
  Module& experts_;
  Linear& router_;
  Module& shared_;
  bool failed_ = false;
};

class Llama4Decoder : public Decoder {
 public:
  using Decoder::Decoder;

 protected:
  void add_positions(LayerInputs& inputs, const TokenBatch& batch, const Tensor& embeddings) const override {
    inputs.full.cos = complex_table(embeddings, batch.position_rows(), architecture().rotary_width);
    inputs.sliding.cos = inputs.full.cos;
  }
};

Blocks llama4_blocks() {
  Blocks blocks = llama_blocks();
  blocks.decoder = Blocks::add_decoder<Llama4Decoder>;
  blocks.attention = Blocks::add<Llama4Attention>;
  blocks.mlp = [](Module& parent, std::string /*name*/, const Architecture& a, int layer) -> Module& {
    if (a.mixture->is_sparse(layer)) return parent.add_child<Llama4Moe>("feed_forward", a);
    return parent.add_child<GatedMlp>("feed_forward", a, layer);
  };
  return blocks;
}

}  // namespace

Family llama4_text_family() {
  using enum KernelPart;
  return {
      .model_type = "llama4_text",
      .layer_class = "Llama4TextDecoderLayer",
      .read = read_llama4_text,
      .blocks = llama4_blocks,
      .first_transformers = Version{4, 51},
      .sdpa = sdpa_from_the_start,
      .classifier = never,
      .quirks = Quirks{{Quirk::checkpointed_from_outside, before({4, 53})}},
      .kernels = Kernels{{"liger", {linear_cross_entropy, rotary, gated_mlp, norms}}},
  };
}

Family llama4_family() {
  using enum KernelPart;
  return {
      .model_type = "llama4",
      .layer_class = language_models_layers,
      .read = read_llama4,
      .blocks = language_models_blocks,
      .first_transformers = Version{4, 51},
      .sdpa = sdpa_from_the_start,
      .classifier = never,
      .quirks = Quirks{{Quirk::checkpointed_from_outside, before({4, 53})}},
      .kernels = Kernels{{"liger", {linear_cross_entropy, rotary, gated_mlp, norms}}},
  };
}

}  // namespace memplan
