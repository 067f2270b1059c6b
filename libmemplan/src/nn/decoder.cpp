#include "nn/decoder.h"

#include <algorithm>

#include "nn/blocks.h"
#include "nn/images.h"
#include "nn/mask.h"
#include "nn/norm.h"
#include "nn/rotary.h"
#include "torch/ops.h"

namespace memplan {
namespace {

bool has_layer(const Architecture& architecture, bool sliding) {
  const std::vector<bool>& slides = architecture.sliding_layers;
  return std::find(slides.begin(), slides.end(), sliding) != slides.end();
}

}  // namespace

Decoder::Decoder(Module& parent, std::string name, const Architecture& architecture, WithoutParts /*tag*/)
    : Module(parent, std::move(name), "Model"), architecture_(architecture) {}

Decoder::Decoder(Module& parent, std::string name, const Architecture& architecture)
    : Decoder(parent, std::move(name), architecture, WithoutParts{}) {
  add_embedding(architecture.hidden_size);
  add_layers();
  add_final_norm();
}

void Decoder::add_embedding(std::int64_t width) {
  embedding_ = &add_child<Embedding>(std::string(architecture_.paths.embedding), architecture_.vocab_size, width);
  embedding_->scaled = architecture_.embedding_scale == EmbeddingScale::in_embedding;
}

void Decoder::add_layers() {
  const Blocks::Add add_layer = architecture_.blocks().layer;
  auto& list = add_child<Module>(std::string(architecture_.paths.layers), "ModuleList");
  for (int i = 0; i < architecture_.layers; ++i)
    layers_.push_back(&add_layer(list, std::to_string(i), architecture_, i));
}

void Decoder::adopt(Embedding& embedding, const Module& list_of_layers, Module& final_norm) {
  embedding_ = &embedding;
  for (const auto& layer : list_of_layers.children()) layers_.push_back(layer.get());
  final_norm_ = &final_norm;
}

void Decoder::add_final_norm(bool present) {
  const std::string name(architecture_.paths.final_norm);
  final_norm_ = present ? &add_child<Norm>(name, architecture_) : &add_child<Module>(name, "NoneType");
}

void Decoder::add_masks(LayerInputs& inputs, const TokenBatch& batch, const Tensor& embeddings) const {
  if (architecture_.always_makes_full_mask || has_layer(architecture_, false)) {
    inputs.full.mask = causal_mask(spec(), batch, embeddings, 0);
  }
  if (!has_layer(architecture_, true)) return;
  const bool shared = inputs.full.mask && architecture_.family.has(Quirk::sliding_layers_copy_mask, process().stack());
  inputs.sliding.mask =
      shared ? inputs.full.mask : causal_mask(spec(), batch, embeddings, architecture_.sliding_window);
}

void Decoder::add_positions(LayerInputs& inputs, const TokenBatch& batch, const Tensor& embeddings) const {
  if (architecture_.rotary_width == 0) return;
  const auto add_tables = [&](Inputs& layer) {
    layer.hidden = embeddings;
    if (architecture_.rotary_in_sections) {
      add_sectioned_rotary_tables(layer, architecture_.rotary_width);
    } else {
      add_rotary_tables(layer, batch.position_rows(), architecture_.rotary_width, architecture_.rotary_in_fp32);
    }
    layer.hidden = {};
  };
  if (architecture_.rotary_by_layer_type) {
    if (has_layer(architecture_, true)) add_tables(inputs.sliding);
    if (has_layer(architecture_, false)) add_tables(inputs.full);
    return;
  }
  add_tables(inputs.full);
  inputs.sliding.cos = inputs.full.cos;
  inputs.sliding.sin = inputs.full.sin;
}

Tensor Decoder::look_up_positions(Embedding& table, const TokenBatch& batch, const Tensor& position_ids) const {
  if (batch.layout.length > architecture_.max_positions)
    process().raise(FaultKind::past_learned_positions, table.path());
  return table(position_ids);
}

Tensor Decoder::run_layers(const TokenBatch& batch, const LayerInputs& inputs, Tensor hidden,
                           std::vector<Tensor>* cache) {
  Tensor without_deep_features;
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    if (batch.hidden_states != nullptr) batch.hidden_states->push_back(hidden);
    Inputs arguments = (architecture_.sliding_layers[i] ? inputs.sliding : inputs.full).with(std::move(hidden));
    arguments.cache = cache;
    arguments.layout = batch.layout;
    hidden = (*layers_[i])(arguments);
    arguments = {};
    without_deep_features = i < batch.deep_features.size() ? hidden : Tensor();
    if (without_deep_features) hidden = add_deep_features(hidden, batch.deep_features[i]);
  }
  return hidden;
}

void Decoder::decode(const TokenBatch& batch, bool use_cache, Outputs& outputs) {
  Tensor embeddings = batch.embeddings ? batch.embeddings : (*embedding_)(batch.ids);
  if (architecture_.embedding_scale == EmbeddingScale::in_decoder) embeddings = scale(embeddings, "embeddings");
  LayerInputs inputs;
  add_masks(inputs, batch, embeddings);
  Tensor hidden = dropout(embeddings, architecture_.embedding_dropout);
  add_positions(inputs, batch, embeddings);
  outputs.hidden = (*final_norm_)(run_layers(batch, inputs, std::move(hidden), use_cache ? &outputs.cache : nullptr));
}

}  // namespace memplan
