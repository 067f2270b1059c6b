#include <string>

#include "families/family.h"
#include "families/reading/gpt_like.h"
#include "families/reading/llama_like.h"
#include "nn/attention.h"
#include "nn/decoder.h"
#include "nn/mlp.h"
#include "torch/autograd.h"
#include "torch/ops.h"
#include "torch/sdpa.h"
#include "torch/selection.h"

namespace memplan {
namespace {

struct FalconDetails : FamilyDetails {
  bool grouped = false;  // new_decoder_architecture: each group of query heads is followed by its key and value
  bool multi_query = true;
  bool parallel = true;
  bool two_norms = false;  // attention and MLP run in parallel, after a norm each
};

Architecture read_falcon(const ConfigReader& config) {
  Architecture model = read_gpt_like(config, {.hidden_size = "n_embed", .intermediate_size = "ffn_hidden_size"},
                                     {.vocab_size = 65024,
                                      .hidden_size = 4544,
                                      .intermediate_size = 0,
                                      .heads = 71,
                                      .tied = true,
                                      .activation_key = "activation",
                                      .activation = "gelu"});
  if (config.flag("alibi", false)) config.refuse("alibi");
  model.paths = {.decoder = "transformer", .embedding = "word_embeddings", .layers = "h", .final_norm = "ln_f"};
  model.default_lora_targets = {"query_key_value"};
  model.qkv_bias = model.output_bias = model.mlp_bias = config.flag("bias", false);
  model.rotary_width = model.head_dim;
  model.residual_dropout = config.fraction("hidden_dropout", 0);
  const auto details = std::make_shared<FalconDetails>();
  details->grouped = config.flag("new_decoder_architecture", false);
  details->multi_query = config.flag("multi_query", true);
  details->parallel = config.flag("parallel_attn", true);
  if (details->grouped && !details->parallel) config.refuse("parallel_attn");
  details->two_norms = details->grouped && config.size("num_ln_in_parallel_attn", 2, 2) == 2;
  if (details->multi_query) model.kv_heads = 1;
  if (details->grouped) model.kv_heads = config.size("num_kv_heads", model.heads, most::heads);
  if (model.heads % model.kv_heads != 0) config.reject("num_kv_heads", "must divide num_attention_heads");
  model.indexes_heads_by_list = details->grouped || details->multi_query;
  model.details = details;
  return model;
}

// `x[..., [i], :]`: indexing by a list makes a copy.
Tensor copy_one_head(const Tensor& x) { return clone(slice(x, -2, 1)); }

class FalconAttention : public AttentionModule {
 public:
  FalconAttention(Module& parent, std::string name, const Architecture& a, int layer)
      : AttentionModule(parent, std::move(name), a, layer),
        details_(a.details_as<FalconDetails>()),
        fused_(
            add_child<Linear>("query_key_value", a.hidden_size, (a.heads + 2 * a.kv_heads) * a.head_dim, a.qkv_bias)),
        output_(add_child<Linear>("dense", a.hidden_size, a.hidden_size, a.output_bias)) {}

 protected:
  Tensor forward(const Inputs& inputs) override {
    const Tensor fused = fused_(inputs.hidden);
    Heads heads = unfuse(fused);
    for (Tensor* part : {&heads.query, &heads.key, &heads.value}) *part = transpose(*part, 1, 2);
    rotate(heads.query, heads.key, inputs);
    update_cache(heads.key, heads.value, inputs);
    return output_(attend(heads, inputs));
  }

 private:
  struct Heads {
    Tensor query;
    Tensor key;
    Tensor value;
  };

  // Into [batch, tokens, heads, head size].
  Heads unfuse(const Tensor& fused) const {
    const Architecture& a = architecture();
    const Shape each_head{fused.size(0), fused.size(1), -1, a.head_dim};
    if (!details_.grouped && !details_.multi_query) {
      const Tensor triples = reshape(fused, each_head.inserted(3, 3));
      return {select(triples, 3), select(triples, 3), select(triples, 3)};
    }
    const std::int64_t group = a.heads / a.kv_heads;
    const Tensor groups = reshape(fused, details_.grouped ? each_head.inserted(3, group + 2) : each_head);
    Heads heads{slice(groups, -2, group), copy_one_head(groups), copy_one_head(groups)};
    if (!details_.grouped) return heads;
    heads.key = expand(heads.key, heads.query.shape());
    heads.value = expand(heads.value, heads.query.shape());
    return {reshape(heads.query, each_head), reshape(heads.key, each_head), reshape(heads.value, each_head)};
  }

  // It calls SDPA itself, and lets a single key head broadcast. Only FlashAttention gets the dropout.
  Tensor attend(const Heads& heads, const Inputs& inputs) const {
    const auto category = categorized(process(), Category::attention);
    if (spec().attention == Attention::sdpa) {
      const Tensor output = scaled_dot_product_attention(heads.query, heads.key, heads.value, inputs.mask, 0, false);
      return merge_heads(output);
    }
    if (!is_eager()) return attend_and_merge(heads.query, heads.key, heads.value, inputs);
    Tensor weights = scale_in_place(matmul(heads.query, transpose(heads.key, 2, 3), "scores"));
    weights = softmax(inputs.mask ? add(weights, inputs.mask, "scores") : weights, inputs.hidden.dtype());
    if (inputs.attention_weights != nullptr) *inputs.attention_weights = weights;
    const Tensor output = matmul(weights, heads.value, "output");
    return merge_heads(output);
  }

  const FalconDetails& details_;
  Linear& fused_;
  Linear& output_;
};

// Its loop keeps all that a layer returned, until the next has returned or the final norm has run.
class FalconDecoder : public Decoder {
 public:
  using Decoder::Decoder;

  void decode(const TokenBatch& batch, bool use_cache, Outputs& outputs) override {
    Decoder::decode(batch, use_cache, outputs);
    attention_weights = {};
  }

  Tensor attention_weights;
};

class FalconLayer : public Module {
 public:
  FalconLayer(Module& parent, std::string name, const Architecture& a, int layer)
      : Module(parent, std::move(name), a.layer_class, ModuleKind::layer),
        architecture_(a),
        details_(a.details_as<FalconDetails>()),
        attention_(add_child<FalconAttention>("self_attention", a, layer)),
        mlp_(add_child<PlainMlp>("mlp", a, PlainMlp::Layout{"dense_h_to_4h", "dense_4h_to_h"})) {
    if (!details_.parallel) mlp_norm_ = &add_child<Norm>("post_attention_layernorm", a);
    attention_norm_ = &add_child<Norm>(details_.two_norms ? "ln_attn" : "input_layernorm", a);
    if (details_.two_norms) mlp_norm_ = &add_child<Norm>("ln_mlp", a);
    for (Module* module : modules()) {
      if (module->kind() == ModuleKind::linear) static_cast<Linear*>(module)->subclassed = true;
    }
  }

 protected:
  Tensor forward(const Inputs& inputs) override {
    Tensor attention_weights;
    Tensor residual = inputs.hidden;
    Inputs branch = inputs.with((*attention_norm_)(residual));
    branch.attention_weights = &attention_weights;
    Tensor mlp_input = details_.two_norms ? (*mlp_norm_)(residual) : branch.hidden;
    const Tensor attended = attention_(branch);
    if (!details_.parallel) {
      residual = add(residual, dropout(attended, architecture_.attention_dropout), "residual");
      mlp_input = (*mlp_norm_)(residual);
    }
    Tensor fed = mlp_(mlp_input);
    if (details_.parallel) fed = add_in_place(fed, attended);
    Tensor output = add(residual, dropout(fed, architecture_.residual_dropout), "output");
    if (!process().in_backward) static_cast<FalconDecoder*>(parent()->parent())->attention_weights = attention_weights;
    return output;
  }

 private:
  const Architecture& architecture_;
  const FalconDetails& details_;
  Module& attention_;
  Module& mlp_;
  Module* attention_norm_ = nullptr;
  Module* mlp_norm_ = nullptr;
};

Blocks falcon_blocks() {
  Blocks blocks = llama_blocks();
  blocks.decoder = Blocks::add_decoder<FalconDecoder>;
  blocks.layer = Blocks::add<FalconLayer>;
  return blocks;
}

}  // namespace

Family falcon_family() {
  return {
      .model_type = "falcon",
      .layer_class = "FalconDecoderLayer",
      .read = read_falcon,
      .blocks = falcon_blocks,
      .first_transformers = Version{},
      .sdpa = sdpa_from_the_start,
      .classifier = always,
      .quirks = Quirks{{Quirk::narrow_loss, before({4, 49})},
                       {Quirk::sdpa_always_gets_mask, since({5, 2})},
                       {Quirk::checkpointed_from_outside, before({4, 53})}},
      .kernels = Kernels{},
  };
}

}  // namespace memplan
