#include <array>
#include <string>
#include <vector>

#include "families/family.h"
#include "families/reading/gpt_like.h"
#include "families/reading/llama_like.h"
#include "nn/attention.h"
#include "nn/eager_attention.h"
#include "nn/mlp.h"
#include "nn/rotary.h"
#include "torch/ops.h"

namespace memplan {
namespace {

bool neox_softmax_is_narrow(const Stack& stack) { return stack.transformers < Version{4, 49}; }

struct NeoxDetails : FamilyDetails {
  bool parallel = true;  // attention and MLP both read the layer's input
};

Architecture read_gpt_neox(const ConfigReader& config) {
  Architecture model = read_gpt_like(config, {.intermediate_size = "intermediate_size"},
                                     {.vocab_size = 50432,
                                      .hidden_size = 6144,
                                      .intermediate_size = 24576,
                                      .layers = 44,
                                      .heads = 64,
                                      .activation = "gelu"});
  model.paths = {.decoder = "gpt_neox", .embedding = "embed_in", .final_norm = "final_layer_norm"};
  model.default_lora_targets = {"query_key_value"};
  model.has_tensor_parallel_plan = true;
  read_attention_bias(config, model, true);
  model.rotary_width = read_rotary_width(config, model.head_dim, config.fraction("rotary_pct", 0.25));
  model.embedding_dropout = model.residual_dropout = config.fraction("hidden_dropout", 0);
  const auto details = std::make_shared<NeoxDetails>();
  details->parallel = config.flag("use_parallel_residual", true);
  model.details = details;
  return model;
}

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

Blocks gpt_neox_blocks() {
  Blocks blocks = llama_blocks();
  blocks.layer = Blocks::add<NeoxLayer>;
  return blocks;
}

}  // namespace

Family gpt_neox_family() {
  return {
      .model_type = "gpt_neox",
      .layer_class = "GPTNeoXLayer",
      .read = read_gpt_neox,
      .blocks = gpt_neox_blocks,
      .first_transformers = Version{},
      .sdpa = since({4, 42}),
      .classifier = always,
      .quirks = Quirks{{Quirk::narrow_loss, before({4, 49})},
                       {Quirk::head_is_embed_out, before({5, 14})},
                       {Quirk::checkpointed_from_outside, before({4, 53})}},
      .kernels = Kernels{},
  };
}

}  // namespace memplan
