// gpt-oss: attention with a sink, a logit of each head that takes part in the softmax and then is dropped.
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "families/family.h"
#include "families/reading/llama_like.h"
#include "families/reading/mixture.h"
#include "nn/attention.h"
#include "nn/attention_backends.h"
#include "nn/decoder.h"
#include "nn/experts/sparse_block.h"
#include "nn/paired_rotary.h"
#include "torch/ops.h"
#include "torch/selection.h"

namespace memplan {
namespace {

Architecture read_gpt_oss(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {.vocab_size = 201088,
                                                .hidden_size = 2880,
                                                .intermediate_size = 2880,
                                                .layers = 36,
                                                .heads = 64,
                                                .kv_heads = 8,
                                                .head_dim = 64,
                                                .max_positions = 131072});
  read_attention_bias(config, model, true);
  model.norm = NormKind::rms_wide;
  model.checkpoint_dtype = DType::bfloat16;  // the published configs name none
  model.has_tensor_parallel_plan = false;
  model.default_lora_targets = {};
  model.sliding_window = read_window(config, 128);
  for (std::size_t i = 0; i < model.sliding_layers.size(); i += 2) model.sliding_layers[i] = true;
  read_layer_types(config, model);
  model.always_makes_full_mask = true;
  MixtureOfExperts mixture =
      read_mixture(config, model, MixtureKind::gpt_oss,
                   {{"num_local_experts", 128}, {"num_experts_per_tok", 4}, {"intermediate_size", 2880}});
  mixture.once_modules = mixture.peft_knows_old_names = false;
  set_mixture(model, std::move(mixture));
  return model;
}

Tensor rotate_halves(const Tensor& x, const Inputs& inputs) {
  const std::int64_t half = x.size(-1) / 2;
  const std::vector<Tensor> halves = split(x, -1, std::array{half, half});
  return rotate_pairs(halves[0], halves[1], unsqueeze(inputs.cos, 1), unsqueeze(inputs.sin, 1));
}

class SinkAttention : public AttentionModule {
 public:
  SinkAttention(Module& parent, std::string name, const Architecture& a, int layer)
      : AttentionModule(parent, std::move(name), a, layer),
        query_(add_child<Linear>("q_proj", a.hidden_size, a.heads * a.head_dim, a.qkv_bias)),
        key_(add_child<Linear>("k_proj", a.hidden_size, a.kv_heads * a.head_dim, a.qkv_bias)),
        value_(add_child<Linear>("v_proj", a.hidden_size, a.kv_heads * a.head_dim, a.qkv_bias)),
        output_(add_child<Linear>("o_proj", a.heads * a.head_dim, a.hidden_size, a.output_bias)) {
    add_parameter("sinks", {a.heads});
  }

 protected:
  Tensor forward(const Inputs& inputs) override {
    const Tensor& x = inputs.hidden;
    Tensor query = split_heads(query_(x));
    Tensor key = split_heads(key_(x));
    Tensor value = split_heads(value_(x));
    if (rotary_kernel != nullptr) {
      rotary_kernel(query, key, inputs.cos, inputs.sin);
    } else {
      Tensor rotated_query = rotate_halves(query, inputs);
      Tensor rotated_key = rotate_halves(key, inputs);
      query = std::move(rotated_query);
      key = std::move(rotated_key);
    }
    update_cache(key, value, inputs);
    if (spec().attention != Attention::eager) {
      return output_(attend_and_merge(query, key, value, inputs));
    }
    return output_(reshape(attend_eagerly(query, key, value, inputs), {x.size(0), x.size(1), -1}));
  }

 private:
  Tensor attend_eagerly(const Tensor& query, const Tensor& key, const Tensor& value, const Inputs& inputs) const {
    const auto reported_as = categorized(process(), Category::attention);
    const Tensor keys = repeat_kv(key, query.size(1));
    const Tensor values = repeat_kv(value, query.size(1));
    Tensor weights = matmul(query, transpose(keys, 2, 3), "scores");
    weights = scale(weights, "scores");
    if (inputs.mask) weights = add(weights, inputs.mask, "scores");
    const Tensor sinks = expand(reshape(parameter(0), {1, -1, 1, 1}), weights.shape().with(-1, 1));
    Tensor logits = cat(weights, sinks, -1, "scores");
    logits = sub(logits, row_maximum(logits), "scores");
    const Tensor probabilities = softmax(logits, logits.dtype());
    const Tensor scores = slice(probabilities, -1, keys.size(2));
    weights = to(dropout(scores, architecture().attention_dropout), values.dtype());
    if (inputs.attention_weights != nullptr) *inputs.attention_weights = weights;
    return contiguous(transpose(matmul(weights, values, "output"), 1, 2));
  }

  Linear& query_;
  Linear& key_;
  Linear& value_;
  Linear& output_;
};

class GptOssDecoder : public Decoder {
 public:
  using Decoder::Decoder;

 protected:
  void add_positions(LayerInputs& inputs, const TokenBatch& batch, const Tensor& embeddings) const override {
    add_half_tables(inputs.full, embeddings, batch.position_rows(), architecture().rotary_width);
    inputs.sliding.cos = inputs.full.cos;
    inputs.sliding.sin = inputs.full.sin;
  }
};

Blocks gpt_oss_blocks() {
  Blocks blocks = llama_blocks();
  blocks.decoder = Blocks::add_decoder<GptOssDecoder>;
  blocks.attention = Blocks::add<SinkAttention>;
  blocks.mlp = add_mlp_or_experts;
  return blocks;
}

}  // namespace

Family gpt_oss_family() {
  using enum KernelPart;
  return {
      .model_type = "gpt_oss",
      .layer_class = "GptOssDecoderLayer",
      .read = read_gpt_oss,
      .blocks = gpt_oss_blocks,
      .first_transformers = Version{4, 55},
      .sdpa = never,
      .classifier = always,
      .quirks = Quirks{},
      .kernels = Kernels{{"liger", {linear_cross_entropy, rotary, norms}}},
  };
}

}  // namespace memplan
