#include <string>

#include "families/family.h"
#include "families/reading/gpt_like.h"
#include "families/reading/llama_like.h"
#include "nn/activation.h"
#include "nn/attention.h"
#include "nn/decoder.h"
#include "nn/eager_attention.h"
#include "torch/autograd.h"
#include "torch/ops.h"

namespace memplan {
namespace {

bool opt_has_own_eager_attention(const Stack& stack) { return stack.transformers < Version{4, 52}; }
bool opt_raises_scores_to_lowest(const Stack& stack) { return stack.transformers < Version{4, 49}; }

struct OptDetails : FamilyDetails {
  std::int64_t embedding_width = 0;  // projected in and out, if it is not the hidden size
  bool has_final_norm = true;
};

Architecture read_opt(const ConfigReader& config) {
  Architecture model = read_gpt_like(config, {.intermediate_size = "ffn_dim"},
                                     {.vocab_size = 50272,
                                      .hidden_size = 768,
                                      .intermediate_size = 3072,
                                      .layers = 12,
                                      .heads = 12,
                                      .tied = true,
                                      .activation_key = "activation_function",
                                      .activation = "relu"});
  if (!config.flag("layer_norm_elementwise_affine", true)) config.refuse("layer_norm_elementwise_affine");
  if (config.fraction("layerdrop", 0) > 0) config.refuse("layerdrop");
  model.paths = {.decoder = "model.decoder", .final_norm = "final_layer_norm"};
  model.qkv_bias = model.output_bias = model.mlp_bias = config.flag("enable_bias", true);
  model.residual_dropout = config.fraction("dropout", 0.1);
  const bool norms_first = config.flag("do_layer_norm_before", true);
  model.norm_placement = norms_first ? NormPlacement::before : NormPlacement::after;
  const auto details = std::make_shared<OptDetails>();
  details->embedding_width = config.size("word_embed_proj_dim", model.hidden_size, most::hidden);
  details->has_final_norm = norms_first && !config.flag("_remove_final_layer_norm", false);
  model.details = details;
  return model;
}

// `torch.max(scores, lowest)`, which keeps the scores, and compares them twice to pass the gradient on.
Tensor raise_to_lowest(const Tensor& scores) {
  Op op({"maximum"}, scores);
  op.save(scores);
  return op.finish(empty_like(scores, "scores"), [](Backward& pass) {
    const Tensor halved = empty_like(pass.grad(), "grad");
    const Tensor ties = compare(pass.saved(0));
    pass.give(0, empty_like(pass.grad(), "grad"));
    scratch(compare(pass.saved(0)));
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

Blocks opt_blocks() { return {Blocks::add_decoder<OptDecoder>, Blocks::add<OptLayer>, nullptr, nullptr}; }

}  // namespace

Family opt_family() {
  return {
      .model_type = "opt",
      .layer_class = "OPTDecoderLayer",
      .read = read_opt,
      .blocks = opt_blocks,
      .first_transformers = Version{},
      .sdpa = since({4, 46}),
      .classifier = always,
      .quirks = Quirks{{Quirk::narrow_loss, before({4, 49})}, {Quirk::checkpointed_from_outside, before({4, 53})}},
      .kernels = Kernels{},
  };
}

}  // namespace memplan
