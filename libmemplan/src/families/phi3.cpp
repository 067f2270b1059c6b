// Phi-3 and Phi-4: Llama with fused projections.
#include <array>
#include <string>
#include <vector>

#include "families/family.h"
#include "families/reading/llama_like.h"
#include "nn/activation.h"
#include "nn/attention.h"
#include "nn/gated.h"
#include "nn/rotary.h"
#include "torch/ops.h"

namespace memplan {
namespace {

bool phi3_rotates_part_of_a_head(const Stack& stack) { return stack.transformers >= Version{4, 49}; }

// The class never reads embd_pdrop.
Architecture read_phi3(const ConfigReader& config) {
  Architecture model = read_llama_like(
      config, {.vocab_size = 32064, .hidden_size = 3072, .intermediate_size = 8192, .max_positions = 4096});
  model.rotary_width = read_rotary_width(config, model.head_dim);
  model.residual_dropout = config.fraction("resid_pdrop", 0);
  model.sliding_window = read_window(config, 0);
  model.sliding_layers.assign(model.sliding_layers.size(), model.sliding_window > 0);
  model.default_lora_targets.clear();
  return model;
}

class Phi3Attention : public AttentionModule {
 public:
  Phi3Attention(Module& parent, std::string name, const Architecture& a, int layer)
      : AttentionModule(parent, std::move(name), a, layer),
        output_(add_child<Linear>("o_proj", a.heads * a.head_dim, a.hidden_size)),
        fused_(add_child<Linear>("qkv_proj", a.hidden_size, (a.heads + 2 * a.kv_heads) * a.head_dim)) {}

 protected:
  Tensor forward(const Inputs& inputs) override {
    const Architecture& a = architecture();
    const Tensor fused = fused_(inputs.hidden);
    Tensor query = slice(fused, -1, a.heads * a.head_dim);
    Tensor key = slice(fused, -1, a.kv_heads * a.head_dim);
    Tensor value = slice(fused, -1, a.kv_heads * a.head_dim);
    for (Tensor* part : {&query, &key, &value}) *part = split_heads(*part);
    const bool partial = phi3_rotates_part_of_a_head(process().stack()) || a.rotary_width < a.head_dim;
    if (partial && rotary_kernel == nullptr) {
      apply_partial_rotary(query, key, inputs, /*joins_in_turn=*/true);
    } else {
      rotate(query, key, inputs);
    }
    update_cache(key, value, inputs);
    return output_(attend_and_merge(query, key, value, inputs));
  }

 private:
  Linear& output_;
  Linear& fused_;
};

class Phi3Mlp : public Module, public Gated {
 public:
  Phi3Mlp(Module& parent, std::string name, const Architecture& a, int /*layer*/)
      : Module(parent, std::move(name), "MLP"),
        activation_(a.activation),
        gate_up_(add_child<Linear>("gate_up_proj", a.hidden_size, 2 * a.intermediate_size)),
        down_(add_child<Linear>("down_proj", a.intermediate_size, a.hidden_size)) {}

 protected:
  Tensor forward(const Inputs& inputs) override {
    const std::int64_t width = down_.in_features();
    const std::vector<Tensor> halves = split(gate_up_(inputs.hidden), -1, std::array{width, width});
    const Tensor gated = gate_kernel != nullptr ? gate_kernel(halves[0], halves[1])
                                                : mul(halves[1], activate(activation_, halves[0]), "gated");
    return down_(gated);
  }

 private:
  Activation activation_;
  Linear& gate_up_;
  Linear& down_;
};

Blocks phi3_blocks() {
  Blocks blocks = llama_blocks();
  blocks.attention = Blocks::add<Phi3Attention>;
  blocks.mlp = Blocks::add<Phi3Mlp>;
  return blocks;
}

}  // namespace

Family phi3_family() {
  using enum KernelPart;
  return {
      .model_type = "phi3",
      .layer_class = "Phi3DecoderLayer",
      .read = read_phi3,
      .blocks = phi3_blocks,
      .first_transformers = Version{},
      .sdpa = since({4, 45}),
      .classifier = always,
      .quirks = Quirks{{Quirk::loss_takes_token_count, {{4, 46, 2}, {4, 47, 1}}},
                       {Quirk::flash_gets_repeated_heads, before({4, 48})}},
      .kernels = Kernels{{"liger", {linear_cross_entropy, rotary, gated_mlp, norms}}},
  };
}

}  // namespace memplan
