// Llama 4. Every expert computes every token, and the scores of those not chosen are zero.
#include "families/llama4.h"

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "nn/activation.h"
#include "nn/attention.h"
#include "nn/blocks.h"
#include "nn/decoder.h"
#include "nn/experts/parametrized.h"
#include "nn/mlp.h"
#include "nn/paired_rotary.h"
#include "spec/behaviour/experts.h"
#include "spec/mixture.h"
#include "torch/ops.h"
#include "torch/selection.h"

namespace memplan {
namespace {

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
    scores = to(activation_saving_output(scores, "sigmoid"), logits.dtype());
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

}  // namespace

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

}  // namespace memplan
