// unsloth/models: llama.py and its kin, and _block_compile.py.
#include "kernels/unsloth/model.h"

#include <algorithm>

#include "kernels/unsloth/attention.h"
#include "kernels/unsloth/norms.h"
#include "kernels/unsloth/offloading.h"
#include "kernels/unsloth/projections.h"
#include "nn/decoder_layer.h"
#include "nn/norm.h"
#include "torch/ops.h"

namespace memplan {
namespace {

constexpr std::int64_t least_rotary_rows = 32768;
constexpr std::int64_t rotary_rows_multiple = 8192;

bool compiles_handwritten_layers(const Stack& stack) { return stack.torch >= Version{2, 11}; }

Linear& linear_named(const Module& parent, std::string_view name) { return dynamic_cast<Linear&>(*parent.child(name)); }

Tensor weight_of(const Module& parent, std::string_view name) {
  const Module* norm = parent.child(name);
  return norm != nullptr ? norm->own_parameters[0]->value : Tensor();
}

// Its kernels take the place of layers that all have an adapter and no bias.
bool are_fusable(std::initializer_list<Linear*> layers) {
  return std::ranges::all_of(layers, [](const Linear* layer) { return has_adapter(layer) && !layer->bias(); });
}

class UnslothLayer : public DecoderLayer {
 public:
  UnslothLayer(Module& parent, std::string name, const Architecture& architecture, int layer)
      : DecoderLayer(parent, std::move(name), architecture, layer),
        unsloth_(spec().unsloth.value_or(Unsloth{})),
        head_dim_(architecture.head_dim),
        window_(architecture.slides(layer) ? architecture.sliding_window : 0) {}

  void share(UnslothProjections& projections, UnslothStaging* staging, bool is_last) {
    projections_ = &projections;
    if (staging != nullptr) add_wrapper(WrapperOrder::enclosing_module, offloader_.emplace(*staging, is_last));
  }

 protected:
  Tensor forward(const Inputs& inputs) override {
    // Its own layers are left uncompiled for a flattened batch, and outside training.
    const bool compiled = !unsloth_.handwritten || (compiles_handwritten_layers(process().stack()) &&
                                                    !inputs.layout.by_positions && process().training);
    const bool norms_around = child("pre_feedforward_layernorm") != nullptr;
    Tensor branch = normed("input_layernorm", inputs.hidden);
    branch = attend(*child("self_attn"), inputs.with(branch), compiled);
    if (norms_around) branch = normed("post_attention_layernorm", branch);
    const Tensor residual = add(inputs.hidden, branch, "residual");
    branch = {};
    branch = normed(norms_around ? "pre_feedforward_layernorm" : "post_attention_layernorm", residual);
    branch = feed_forward(*child("mlp"), branch, compiled);
    if (norms_around) branch = normed("post_feedforward_layernorm", branch);
    return add(residual, branch, "output");
  }

 private:
  Tensor normed(std::string_view norm, const Tensor& x) const { return (*child(norm))(x); }

  std::vector<Tensor> project(const Tensor& x, std::initializer_list<Linear*> layers, bool compiled) const {
    if (compiled || are_fusable(layers)) return projections_->project(x, layers, compiled);
    std::vector<Tensor> outputs;
    for (Linear* layer : layers) outputs.push_back((*layer)(x));
    return outputs;
  }

  Tensor attend(const Module& attention, const Inputs& inputs, bool compiled) const {
    const Scoped label(process().label, {attention.scope(), attention.category});
    const auto part = [&](std::string_view name) { return &linear_named(attention, name); };
    std::vector<Tensor> heads = project(inputs.hidden, {part("q_proj"), part("k_proj"), part("v_proj")}, compiled);
    for (Tensor& x : heads) x = transpose(reshape(x, {x.size(0), x.size(1), -1, head_dim_}), 1, 2);
    unsloth_rotary(heads[0], heads[1], weight_of(attention, "q_norm"), weight_of(attention, "k_norm"));
    const Tensor merged =
        unsloth_.handwritten ? unsloth_attention(heads[0], heads[1], heads[2], inputs.layout, window_)
                             : unsloth_patched_attention(heads[0], heads[1], heads[2], inputs, unsloth_.flex_attention);
    return project(merged, {part("o_proj")}, compiled).front();
  }

  Tensor feed_forward(Module& mlp, const Tensor& x, bool compiled) const {
    Linear& gate = linear_named(mlp, "gate_proj");
    Linear& up = linear_named(mlp, "up_proj");
    Linear& down = linear_named(mlp, "down_proj");
    if (!compiled && !are_fusable({&gate, &up, &down})) return mlp(x);
    const Scoped label(process().label, {mlp.scope(), mlp.category});
    return projections_->gated_mlp(x, gate, up, down, compiled);
  }

  Unsloth unsloth_;
  std::int64_t head_dim_;
  std::int64_t window_;
  UnslothProjections* projections_ = nullptr;
  std::optional<UnslothOffloader> offloader_;
};

class UnslothDecoder : public Decoder {
 public:
  UnslothDecoder(Module& parent, std::string name, const Architecture& architecture)
      : Decoder(parent, std::move(name), architecture),
        unsloth_(spec().unsloth.value_or(Unsloth{})),
        projections_(unsloth_, architecture.activation) {
    for (Module* layer : layers()) {
      dynamic_cast<UnslothLayer&>(*layer).share(projections_, unsloth_.offloads_inputs ? &staging_ : nullptr,
                                                layer == layers().back());
    }
    const bool in_place = unsloth_.handwritten && architecture.embedding_scale == EmbeddingScale::none;  // not Gemma
    for (Module* module : modules()) {
      auto* norm = dynamic_cast<Norm*>(module);
      if (norm == nullptr) continue;
      norm->kernel = in_place ? +[](const Tensor& x, const Tensor& w) { return unsloth_rms_norm(x, w, true); }
                              : +[](const Tensor& x, const Tensor& w) { return unsloth_rms_norm(x, w, false); };
    }
  }

  // A trained table may be wider than the model, and its own forward pass narrows what it reads there.
  void decode(const TokenBatch& batch, bool use_cache, Outputs& outputs) override {
    TokenBatch embedded = batch;
    if (unsloth_.handwritten) embedded.embeddings = to(embedding()(batch.ids), spec().dtype);
    Decoder::decode(embedded, use_cache, outputs);
  }

 protected:
  void add_masks(LayerInputs& inputs, const TokenBatch& batch, const Tensor& embeddings) const override {
    if (unsloth_.handwritten || unsloth_.flex_attention) return;
    if (batch.layout.by_positions) {
      add_flat_masks(inputs, embeddings);
    } else {
      Decoder::add_masks(inputs, batch, embeddings);
    }
  }

  // Its own tables stay, and with position ids they have a row for every position that the model knows.
  void add_positions(LayerInputs& inputs, const TokenBatch& batch, const Tensor& embeddings) const override {
    if (!unsloth_.handwritten) return Decoder::add_positions(inputs, batch, embeddings);
    const std::int64_t known = architecture().max_positions;
    const std::int64_t rows = std::max(batch.layout.by_positions ? known : std::min(known, least_rotary_rows),
                                       round_up(embeddings.size(1), rotary_rows_multiple));
    if (rotary_tables_ && rotary_tables_.size(1) >= rows) return;
    const auto as_weights = categorized(process(), Category::weights);
    rotary_tables_ = empty_beside(embeddings, {2, rows, architecture().head_dim}, embeddings.dtype(), "rotary_tables");
  }

 private:
  bool has_layers(bool sliding) const { return std::ranges::count(architecture().sliding_layers, sliding) > 0; }

  // transformers still makes them, though compiled and so with no temporaries.
  void add_flat_masks(LayerInputs& inputs, const Tensor& embeddings) const {
    const auto category = categorized(process(), Category::attention);
    const Shape square{1, 1, embeddings.size(1), embeddings.size(1)};
    if (has_layers(false)) inputs.full.mask = empty_beside(embeddings, square, DType::boolean, "mask");
    if (has_layers(true)) inputs.sliding.mask = empty_beside(embeddings, square, DType::boolean, "mask");
  }

  Unsloth unsloth_;
  UnslothProjections projections_;
  UnslothStaging staging_;
  mutable Tensor rotary_tables_;
};

}  // namespace

Blocks unsloth_blocks() {
  Blocks blocks = llama_blocks();
  blocks.decoder = Blocks::add_decoder<UnslothDecoder>;
  blocks.layer = Blocks::add<UnslothLayer>;
  return blocks;
}

void finish_unsloth_adapters(CausalLm& model) {
  model.embedding().output_requires_grad = true;
  Parameter& table = model.embedding().weight();
  if (model.architecture().tied_embeddings && table.trained && model.head().weight().trained)
    model.head().own_parameters[0] = model.embedding().own_parameters[0];
  // To offload, it first writes each original to disk, and so PEFT makes its copy on the host.
  const bool by_host = model.spec().unsloth.value_or(Unsloth{}).offloads_inputs;
  std::vector<Tensor> on_host;
  for (Parameter* copy : {&table, &model.head().weight()}) {
    if (!copy->trained) continue;
    const Scoped label(model.process().label, copy->label());
    const Tensor written = by_host ? empty_like(copy->value, model.spec().dtype, Place::host, "weight") : Tensor();
    if (copy->value.dtype() == DType::float16) copy->move(copy->value.place(), DType::float32);
    if (by_host) on_host.push_back(empty_like(copy->value, copy->value.dtype(), Place::host, "weight"));
  }
}

}  // namespace memplan
