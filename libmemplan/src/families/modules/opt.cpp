#include <string>

#include "families/gpt.h"
#include "nn/activation.h"
#include "nn/attention.h"
#include "nn/blocks.h"
#include "nn/decoder.h"
#include "nn/eager_attention.h"
#include "spec/behaviour/families.h"
#include "torch/autograd.h"
#include "torch/ops.h"

namespace memplan {
namespace {

// `torch.max(scores, lowest)`, which keeps the scores, and compares them twice to pass the gradient on.
Tensor raise_to_lowest(const Tensor& scores) {
  Op op(scores);
  op.save(scores);
  return op.finish(empty_like(scores, "scores"), [](Backward& pass) {
    const Tensor halved = empty_like(pass.grad(), "grad");
    const Tensor ties = compare(pass.saved(0));
    pass.give(0, empty_like(pass.grad(), "grad"));
    compare(pass.saved(0));
  });
}

class OptAttention : public AttentionModule {
 public:
  OptAttention(Module& parent, std::string name, const Architecture& a, int layer)
      : AttentionModule(parent, std::move(name), a, layer),
        key_(add_child<Linear>("k_proj", a.hidden_size, a.hidden_size, a.qkv_bias)),
        value_(add_child<Linear>("v_proj", a.hidden_size, a.hidden_size, a.qkv_bias)),
        query_(add_child<Linear>("q_proj", a.hidden_size, a.hidden_size, a.qkv_bias)),
        output_(add_child<Linear>("out_proj", a.hidden_size, a.hidden_size, a.output_bias)) {}

 protected:
  Tensor forward(const Inputs& inputs) override {
    const Tensor query = split_heads(scale(query_(inputs.hidden), "queries"));
    Tensor key = key_(inputs.hidden);
    Tensor value = value_(inputs.hidden);
    key = split_heads(key);
    value = split_heads(value);
    if (is_eager() && opt_has_own_eager_attention(process().stack())) {
      key = contiguous(key);
      value = contiguous(value);
      if (inputs.cache != nullptr) inputs.cache->insert(inputs.cache->end(), {key, value});
      return output_(eager(contiguous(query), key, value, inputs));
    }
    update_cache(key, value, inputs);
    return output_(attend_and_merge(query, key, value, inputs));
  }

 private:
  Tensor eager(const Tensor& query, const Tensor& key, const Tensor& value, const Inputs& inputs) const {
    const auto category = categorized(process(), Category::attention);
    Tensor weights = matmul(query, transpose(key, 2, 3), "scores");
    if (inputs.mask) weights = add(weights, inputs.mask, "scores");
    if (opt_raises_scores_to_lowest(process().stack())) weights = raise_to_lowest(weights);
    weights =
        weights.dtype() == DType::float16 ? to(softmax(weights, DType::float32), DType::float16) : softmax(weights);
    return merge_heads(weigh_values(std::move(weights), value, {}, architecture().attention_dropout));
  }

  Linear& key_;
  Linear& value_;
  Linear& query_;
  Linear& output_;
};

class OptLayer : public Module {
 public:
  OptLayer(Module& parent, std::string name, const Architecture& a, int layer)
      : Module(parent, std::move(name), a.layer_class, ModuleKind::layer),
        architecture_(a),
        attention_(add_child<OptAttention>("self_attn", a, layer)),
        attention_norm_(add_child<Norm>("self_attn_layer_norm", a)),
        up_(add_child<Linear>("fc1", a.hidden_size, a.intermediate_size, a.mlp_bias)),
        down_(add_child<Linear>("fc2", a.intermediate_size, a.hidden_size, a.mlp_bias)),
        mlp_norm_(add_child<Norm>("final_layer_norm", a)) {}

 protected:
  Tensor forward(const Inputs& inputs) override {
    const bool norms_first = architecture_.norm_placement == NormPlacement::before;
    Tensor attention_weights;
    Inputs branch = inputs.with(norms_first ? attention_norm_(inputs.hidden) : inputs.hidden);
    branch.attention_weights = &attention_weights;
    Tensor hidden = attention_(branch);
    branch = {};
    hidden = dropout(hidden, architecture_.residual_dropout);
    hidden = add(inputs.hidden, hidden, "residual");
    if (!norms_first) hidden = attention_norm_(hidden);

    hidden = reshape(hidden, {-1, hidden.size(-1)});
    const Tensor residual = hidden;
    if (norms_first) hidden = mlp_norm_(hidden);
    hidden = up_(hidden);
    hidden = activate(architecture_.activation, hidden);
    hidden = down_(hidden);
    hidden = dropout(hidden, architecture_.residual_dropout);
    hidden = reshape(add(residual, hidden, "output"), inputs.hidden.shape());
    return norms_first ? hidden : mlp_norm_(hidden);
  }

 private:
  const Architecture& architecture_;
  Module& attention_;
  Module& attention_norm_;
  Linear& up_;
  Linear& down_;
  Module& mlp_norm_;
};

class OptDecoder : public Decoder {
 public:
  OptDecoder(Module& parent, std::string name, const Architecture& a)
      : Decoder(parent, std::move(name), a, WithoutParts{}), details_(a.details_as<OptDetails>()) {
    add_embedding(details_.embedding_width);
    positions_ = &add_child<Embedding>("embed_positions", a.max_positions + 2, a.hidden_size);
    if (details_.embedding_width != a.hidden_size) {
      project_out_ = &add_child<Linear>("project_out", a.hidden_size, details_.embedding_width);
      project_in_ = &add_child<Linear>("project_in", details_.embedding_width, a.hidden_size);
    }
    add_final_norm(details_.has_final_norm);
    add_layers();
  }

  void decode(const TokenBatch& batch, bool use_cache, Outputs& outputs) override {
    Tensor embeddings = embedding()(batch.ids);
    LayerInputs inputs;
    add_masks(inputs, {.ids = batch.ids, .attention_mask = batch.attention_mask, .layout = batch.layout}, embeddings);
    const Tensor positions = look_up_positions(*positions_, batch, empty_like(batch.ids, "position_ids"));
    if (project_in_ != nullptr) embeddings = (*project_in_)(embeddings);
    Tensor hidden = add(embeddings, positions, "embeddings");
    hidden = run_layers(batch, inputs, std::move(hidden), use_cache ? &outputs.cache : nullptr);
    if (details_.has_final_norm) hidden = final_norm()(hidden);
    outputs.hidden = project_out_ != nullptr ? (*project_out_)(hidden) : hidden;
  }

 private:
  const OptDetails& details_;
  Embedding* positions_ = nullptr;
  Linear* project_out_ = nullptr;
  Linear* project_in_ = nullptr;
};

}  // namespace

Blocks opt_blocks() { return {Blocks::add_decoder<OptDecoder>, Blocks::add<OptLayer>, nullptr, nullptr}; }

}  // namespace memplan
