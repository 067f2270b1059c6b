#include "nn/causal_lm.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "nn/activation.h"
#include "nn/blocks.h"
#include "nn/experts/router.h"
#include "nn/experts/sparse_block.h"
#include "nn/images.h"
#include "nn/loss.h"
#include "nn/towers.h"
#include "spec/behaviour/models.h"
#include "torch/autograd.h"
#include "torch/ops.h"

namespace memplan {
namespace {

// The container of what a dotted path names, and the last name.
std::pair<Module*, std::string> place_in(Module& root, std::string_view path) {
  const std::size_t dot = path.rfind('.');
  if (dot == std::string_view::npos) return {&root, std::string(path)};
  return {&container_at(root, path.substr(0, dot)), std::string(path.substr(dot + 1))};
}

std::string_view head_path(const Process& process, const Architecture& architecture) {
  return architecture.family.has(Quirk::head_is_embed_out, process.stack()) ? "embed_out" : architecture.paths.head;
}

// Picking tokens by the mask copies their logits; padding is taken to leave out none.
Tensor loss_of_attended_tokens(const Tensor& logits, const TokenBatch& batch) {
  const Tensor targets =
      empty_beside(batch.labels, {logits.size(0) * (logits.size(1) - 1)}, batch.labels.dtype(), "labels");
  Tensor shifted = slice(logits, 1, logits.size(1) - 1);
  if (batch.attention_mask) {
    Op op({"masked_select"}, shifted);
    shifted = op.finish(empty_beside(logits, shifted.shape(), logits.dtype(), "logits"),
                        [](Backward& pass) { pass.give(0, empty_like(pass.grad(), "grad")); });
  }
  return scale(cross_entropy(reshape(shifted, {targets.numel(), -1}), targets), "loss");
}

}  // namespace

CausalLm::CausalLm(Process& process, const ModelSpec& spec)
    : Module(process, spec, "ForCausalLM"), architecture_(spec.architecture) {
  const Architecture& architecture = spec.architecture;
  const Blocks blocks = architecture.blocks();
  if (std::optional<WholeModel> whole = blocks.whole != nullptr ? blocks.whole(*this, architecture) : std::nullopt) {
    decoder_ = whole->decoder;
    head_ = whole->head;
    towers_ = std::move(whole->towers);
    own_prediction_ = std::move(whole->predict);
  } else {
    add_towers(*this, architecture, false, towers_);
    const auto [decoder_parent, decoder_name] = place_in(*this, architecture.paths.decoder);
    decoder_ = &blocks.decoder(*decoder_parent, decoder_name, architecture);
    add_towers(*this, architecture, true, towers_);
  }
  if (head_ == nullptr) add_head();
  head_->category = Category::logits;
  head_->output_name = "logits";
  if (!spec.router_loss) return;
  for (Module* module : modules()) {
    if (auto* block = dynamic_cast<SparseBlock*>(module)) sparse_blocks_.push_back(block);
  }
}

void CausalLm::add_head() {
  const bool scores = spec().has_score_head;
  const auto [parent, name] = place_in(*this, scores ? "score" : head_path(process(), architecture_));
  head_ = &parent->add_child<Linear>(name, embedding().weight().shape[1], scores ? 1 : architecture_.vocab_size);
  if (architecture_.tied_embeddings && !scores) head_->own_parameters[0] = embedding().own_parameters[0];
}

void CausalLm::untie() {
  std::shared_ptr<Parameter>& weight = head_->own_parameters.front();
  weight = std::make_shared<Parameter>(*weight);
  weight->owner = head_;
}

bool CausalLm::in_tower(const Module& module) const {
  for (const Module* above = &module; above != nullptr; above = above->parent()) {
    if (std::ranges::count(towers_, above) > 0) return true;
  }
  return false;
}

void CausalLm::enable_checkpointing(Checkpointing kind, bool selective, const CheckpointOptions& options,
                                    const std::shared_ptr<OffloadStream>& side_stream) {
  checkpointed_ = kind != Checkpointing::none;
  const bool from_outside = options.by_wrapper || !layers_checkpoint_themselves(process().stack(), architecture_);
  std::vector<Module*> all;
  for (std::size_t i = 0; i < layers().size(); i += static_cast<std::size_t>(options.every_n_layers)) {
    all.push_back(layers()[i]);
  }
  for (PartModule* part : called_parts(*this)) {
    if (part->checkpoints()) all.push_back(part);
  }
  for (Module* layer : all) {
    layer->checkpoint = {.kind = kind,
                         .encloses_wrappers = from_outside,
                         .inside_wrappers = !options.by_wrapper && layers_checkpoint_inside_hooks(process().stack()),
                         .keeps_attention = selective,
                         .offload = options.offload,
                         .side_stream = side_stream};
  }
}

Outputs CausalLm::decode(const TokenBatch& batch, bool use_cache) {
  if (batch.pixels && !batch.embeddings) {
    MergedImages merged = merge_images(*this, embedding(), batch);
    Outputs outputs = decode(merged.batch, use_cache);
    outputs.of_images = std::move(merged.returned);
    return outputs;
  }
  const Scoped label(process().label, {decoder_->scope(), Category::activations});
  Outputs outputs;
  const std::span<const PlacedWrapper> around = decoder_->wrappers();  // FSDP's policy by size makes it a unit
  Inputs inputs{batch.ids};
  for (const PlacedWrapper& placed : around) placed.wrapper->enter(inputs);
  decoder_->decode(batch, use_cache && !(checkpointed_ && process().training), outputs);
  for (std::size_t i = around.size(); i-- > 0;) around[i].wrapper->leave({&outputs.hidden, 1});
  if (batch.hidden_states != nullptr) {
    outputs.hidden_states = std::exchange(*batch.hidden_states, {});
    outputs.hidden_states.push_back(outputs.hidden);
  }
  for (SparseBlock* block : sparse_blocks_) outputs.router_logits.push_back(block->take_router_logits());
  if (!process().grad_enabled) outputs.router_logits.clear();
  return outputs;
}

void CausalLm::add_logits_and_loss(const TokenBatch& batch, Outputs& outputs) {
  outputs.logits = (*head_)(outputs.hidden);
  if (batch.keeps_by_mask) outputs.hidden = {};
  if (architecture_.scales_logits) outputs.logits = scale(outputs.logits, "logits");
  if (architecture_.softcaps_logits) softcap(outputs.logits, "logits");
  if (returns_fp32_logits(process().stack(), architecture_, static_cast<bool>(batch.labels))) {
    outputs.logits = widen_logits(outputs.logits);
  }
  if (batch.labels && architecture_.family.has(Quirk::loss_picks_attended_tokens, process().stack())) {
    outputs.logits = widen_logits(outputs.logits);
    outputs.loss = loss_of_attended_tokens(outputs.logits, batch);
  } else if (batch.labels) {
    outputs.loss = causal_lm_loss(architecture_, outputs.logits, batch.labels);
  }
}

Outputs CausalLm::predict(const TokenBatch& batch, bool use_cache) {
  Outputs outputs = decode(batch, use_cache);
  const Scoped label(process().label, {head_->scope(), Category::logits});
  const Tensor all_tokens = batch.keeps_by_mask ? outputs.hidden : Tensor();
  outputs.hidden = tokens_to_keep(outputs.hidden, batch);
  own_prediction_ ? own_prediction_(batch, outputs) : add_logits_and_loss(batch, outputs);
  add_router_loss(outputs, batch);
  outputs.hidden = {};
  return outputs;
}

void CausalLm::add_router_loss(Outputs& outputs, const TokenBatch& batch) {
  if (outputs.router_logits.empty()) return;
  const Scoped label(process().label, {decoder_->scope(), Category::activations});
  outputs.router_loss = load_balancing_loss(outputs.router_logits, batch, *architecture_.mixture);
  if (outputs.loss) outputs.loss = add(outputs.loss, outputs.router_loss, "loss");
}

}  // namespace memplan
