#include <array>
#include <string>
#include <vector>

#include "families/gpt.h"
#include "nn/attention.h"
#include "nn/blocks.h"
#include "nn/eager_attention.h"
#include "nn/mlp.h"
#include "nn/rotary.h"
#include "spec/behaviour/families.h"
#include "torch/ops.h"

namespace memplan {
namespace {

class NeoxAttention : public AttentionModule {
 public:
  NeoxAttention(Module& parent, std::string name, const Architecture& a, int layer)
      : AttentionModule(parent, std::move(name), a, layer),
        fused_(add_child<Linear>("query_key_value", a.hidden_size, 3 * a.hidden_size, a.qkv_bias)),
        output_(add_child<Linear>("dense", a.hidden_size, a.hidden_size, a.output_bias)) {}

 protected:
  Tensor forward(const Inputs& inputs) override {
    const Tensor& x = inputs.hidden;
    const std::int64_t width = architecture().head_dim;
    const Tensor fused = transpose(reshape(fused_(x), {x.size(0), x.size(1), -1, 3 * width}), 1, 2);
    std::vector<Tensor> parts = split(fused, -1, std::array{width, width, width});
    apply_partial_rotary(parts[0], parts[1], inputs);
    update_cache(parts[1], parts[2], inputs);
    if (is_eager() && neox_softmax_is_narrow(process().stack())) return output_(eager(parts, inputs));
    return output_(attend_and_merge(parts[0], parts[1], parts[2], inputs));
  }

 private:
  // `baddbmm` adds the scores to zeros.
  Tensor eager(const std::vector<Tensor>& parts, const Inputs& inputs) const {
    const auto category = categorized(process(), Category::attention);
    Tensor weights = empty_beside(parts[0], parts[0].shape().with(3, parts[1].size(2)), parts[0].dtype(), "scores");
    weights = matmul(parts[0], transpose(parts[1], 2, 3), "scores");
    if (inputs.mask) weights = add(weights, inputs.mask, "scores");
    const Tensor probabilities = to(softmax(weights), parts[2].dtype());
    return merge_heads(weigh_values(probabilities, parts[2], inputs, architecture().attention_dropout));
  }

  Linear& fused_;
  Linear& output_;
};

class NeoxLayer : public Module {
 public:
  NeoxLayer(Module& parent, std::string name, const Architecture& a, int layer)
      : Module(parent, std::move(name), a.layer_class, ModuleKind::layer),
        parallel_(a.details_as<NeoxDetails>().parallel),
        dropout_(a.residual_dropout),
        attention_norm_(add_child<Norm>("input_layernorm", a)),
        mlp_norm_(add_child<Norm>("post_attention_layernorm", a)),
        attention_(add_child<NeoxAttention>("attention", a, layer)),
        mlp_(add_child<PlainMlp>("mlp", a, PlainMlp::Layout{"dense_h_to_4h", "dense_4h_to_h"})) {}

 protected:
  Tensor forward(const Inputs& inputs) override {
    Tensor attention_weights;
    Inputs branch = inputs.with(attention_norm_(inputs.hidden));
    branch.attention_weights = &attention_weights;
    Tensor attended = attention_(branch);
    branch = {};
    attended = dropout(attended, dropout_);
    if (!parallel_) attended = add(attended, inputs.hidden, "residual");
    Tensor fed = mlp_(mlp_norm_(parallel_ ? inputs.hidden : attended));
    fed = dropout(fed, dropout_);
    const Tensor both = add(fed, attended, "output");
    return parallel_ ? add(both, inputs.hidden, "output") : both;
  }

 private:
  bool parallel_;
  double dropout_;
  Module& attention_norm_;
  Module& mlp_norm_;
  Module& attention_;
  Module& mlp_;
};

}  // namespace

Blocks gpt_neox_blocks() {
  Blocks blocks = llama_blocks();
  blocks.layer = Blocks::add<NeoxLayer>;
  return blocks;
}

}  // namespace memplan
