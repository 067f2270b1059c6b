// Phi-3 and Phi-4: Llama with fused projections.
#include <array>
#include <string>
#include <vector>

#include "nn/activation.h"
#include "nn/attention.h"
#include "nn/blocks.h"
#include "nn/gated.h"
#include "nn/rotary.h"
#include "spec/behaviour/families.h"
#include "torch/ops.h"

namespace memplan {
namespace {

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

}  // namespace

Blocks phi3_blocks() {
  Blocks blocks = llama_blocks();
  blocks.attention = Blocks::add<Phi3Attention>;
  blocks.mlp = Blocks::add<Phi3Mlp>;
  return blocks;
}

}  // namespace memplan
