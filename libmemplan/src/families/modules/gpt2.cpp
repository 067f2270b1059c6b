#include <array>
#include <string>
#include <vector>

#include "families/gpt.h"
#include "nn/attention.h"
#include "nn/blocks.h"
#include "nn/decoder.h"
#include "nn/eager_attention.h"
#include "nn/mlp.h"
#include "spec/behaviour/families.h"
#include "torch/ops.h"

namespace memplan {
namespace {

// A Conv1D is a linear layer whose weight is stored transposed, which changes no size.
class Gpt2Attention : public AttentionModule {
 public:
  Gpt2Attention(Module& parent, std::string name, const Architecture& a, int layer)
      : AttentionModule(parent, std::move(name), a, layer),
        fused_(add_child<Linear>("c_attn", a.hidden_size, 3 * a.hidden_size, true)),
        output_(add_child<Linear>("c_proj", a.hidden_size, a.hidden_size, true)) {}

 protected:
  Tensor forward(const Inputs& inputs) override {
    const std::int64_t width = architecture().hidden_size;
    const std::vector<Tensor> parts = split(fused_(inputs.hidden), 2, std::array{width, width, width});
    Tensor key = split_heads(parts[1]);
    Tensor value = split_heads(parts[2]);
    const Tensor query = split_heads(parts[0]);
    update_cache(key, value, inputs);
    Tensor output = is_eager() ? eager(query, key, value, inputs) : attend_and_merge(query, key, value, inputs);
    output = output_(output);
    return dropout(output, architecture().residual_dropout);
  }

 private:
  Tensor scores(const Tensor& query, const Tensor& key) const {
    if (!architecture().details_as<Gpt2Details>().upcasts_scores) {
      const Tensor product = matmul(query, transpose(key, 2, 3), "scores");
      return scale(product, "scores");
    }
    const Autocast off(process(), std::nullopt);
    const Tensor unused = empty_beside(query, query.shape().with(3, key.size(2)), DType::float32, "scores");
    const Tensor wide_query = to(query, DType::float32);
    const Tensor wide_key = to(key, DType::float32);
    return matmul(wide_query, transpose(wide_key, 2, 3), "scores");
  }

  Tensor eager(const Tensor& query, const Tensor& key, const Tensor& value, const Inputs& inputs) const {
    const auto category = categorized(process(), Category::attention);
    Tensor weights = scores(query, key);
    if (gpt2_masks_scores_itself(process().stack())) weights = scale(weights, "scores");  // torch.where
    if (inputs.mask) weights = add(weights, inputs.mask, "scores");
    weights = softmax(weights);
    weights = to(weights, value.dtype());
    return merge_heads(weigh_values(std::move(weights), value, inputs, architecture().attention_dropout));
  }

  Linear& fused_;
  Linear& output_;
};

class Gpt2Block : public Module {
 public:
  Gpt2Block(Module& parent, std::string name, const Architecture& a, int layer)
      : Module(parent, std::move(name), a.layer_class, ModuleKind::layer),
        attention_norm_(add_child<Norm>("ln_1", a)),
        attention_(add_child<Gpt2Attention>("attn", a, layer)),
        mlp_norm_(add_child<Norm>("ln_2", a)),
        mlp_(add_child<PlainMlp>("mlp", a, PlainMlp::Layout{"c_fc", "c_proj", a.residual_dropout})) {}

 protected:
  Tensor forward(const Inputs& inputs) override {
    Tensor attention_weights;
    Inputs branch = inputs.with(attention_norm_(inputs.hidden));
    branch.attention_weights = &attention_weights;
    const Tensor attended = attention_(branch);
    const Tensor residual = add(attended, inputs.hidden, "residual");
    branch = {};
    const Tensor normed = mlp_norm_(residual);
    return add(residual, mlp_(normed), "output");
  }

 private:
  Module& attention_norm_;
  Module& attention_;
  Module& mlp_norm_;
  Module& mlp_;
};

class Gpt2Model : public Decoder {
 public:
  Gpt2Model(Module& parent, std::string name, const Architecture& a)
      : Decoder(parent, std::move(name), a, WithoutParts{}) {
    add_embedding(a.hidden_size);
    positions_ = &add_child<Embedding>("wpe", a.max_positions, a.hidden_size);
    add_layers();
    add_final_norm();
  }

  void decode(const TokenBatch& batch, bool use_cache, Outputs& outputs) override {
    const Tensor embeddings = embedding()(batch.ids);
    const Tensor position_ids =
        batch.position_ids ? batch.position_ids
                           : empty_beside(batch.ids, {1, batch.ids.size(1)}, batch.ids.dtype(), "position_ids");
    const Tensor positions = look_up_positions(*positions_, batch, position_ids);
    Tensor hidden = add(embeddings, positions, "embeddings");
    LayerInputs inputs;
    add_masks(inputs, batch, embeddings);
    hidden = dropout(hidden, architecture().embedding_dropout);
    hidden = run_layers(batch, inputs, std::move(hidden), use_cache ? &outputs.cache : nullptr);
    outputs.hidden = final_norm()(hidden);
  }

 private:
  Embedding* positions_ = nullptr;
};

}  // namespace

Blocks gpt2_blocks() { return {Blocks::add_decoder<Gpt2Model>, Blocks::add<Gpt2Block>, nullptr, nullptr}; }

}  // namespace memplan
