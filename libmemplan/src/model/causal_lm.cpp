#include "model/causal_lm.h"

#include <algorithm>

#include "model/decoder_layer.h"
#include "model/loss.h"
#include "model/mask.h"
#include "model/norm.h"
#include "model/rotary.h"
#include "tensor/ops.h"

namespace memplan {

CausalLm::CausalLm(Process& process, const Architecture& architecture)
    : Module(process, "ForCausalLM"),
      architecture_(architecture),
      decoder_(&add_child<Module>("model", "Model")),
      embedding_(&decoder_->add_child<Embedding>("embed_tokens", architecture.vocab_size, architecture.hidden_size)) {
  auto& list = decoder_->add_child<Module>("layers", "ModuleList");
  for (int i = 0; i < architecture.layers; ++i) layers_.push_back(&list.add_child<DecoderLayer>(i, architecture));
  final_norm_ = &decoder_->add_child<RmsNorm>("norm", architecture.hidden_size);
  head_ = &add_child<Linear>("lm_head", architecture.hidden_size, architecture.vocab_size);
  head_->category = Category::logits;
  head_->output_name = "logits";
  if (architecture.tied_embeddings) head_->own_parameters[0] = embedding_->own_parameters[0];
}

void CausalLm::enable_checkpointing(Checkpointing kind) {
  checkpointed_ = kind != Checkpointing::none;
  for (Module* layer : layers_) layer->checkpointing = kind;
}

Outputs CausalLm::decode(const TokenBatch& batch, bool use_cache) {
  const Scoped label(process().label, {decoder_->scope(), Category::activations});
  Outputs outputs;
  const Tensor embeddings = (*embedding_)(batch.ids);
  const std::vector<bool>& slides = architecture_.sliding_layers;
  const auto some_layer = [&](bool sliding) {
    return std::find(slides.begin(), slides.end(), sliding) != slides.end();
  };
  const Tensor full_mask = some_layer(false) ? causal_mask(batch, embeddings, 0) : Tensor();
  const Tensor sliding_mask =
      some_layer(true) ? causal_mask(batch, embeddings, architecture_.sliding_window) : Tensor();

  Inputs inputs{embeddings};
  add_rotary_tables(inputs, batch.position_ids ? batch.position_ids.size(0) : 1, architecture_.head_dim);
  if (use_cache && !(checkpointed_ && process().training)) inputs.cache = &outputs.cache;
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    inputs.mask = slides[i] ? sliding_mask : full_mask;
    inputs.hidden = (*layers_[i])(inputs);
  }
  outputs.hidden = (*final_norm_)(inputs.hidden);
  return outputs;
}

Outputs CausalLm::predict(const TokenBatch& batch, bool use_cache) {
  Outputs outputs = decode(batch, use_cache);
  outputs.logits = (*head_)(outputs.hidden);
  if (batch.labels) {
    const Scoped label(process().label, {head_->scope(), Category::logits});
    outputs.loss = causal_lm_loss(outputs.logits, batch.labels);
  }
  outputs.hidden = {};
  return outputs;
}

}  // namespace memplan
