#include "kernels/liger/patch.h"

#include <span>

#include "kernels/liger/coverage.h"
#include "kernels/liger/kernels.h"
#include "nn/attention.h"
#include "nn/experts/fused_experts.h"
#include "nn/fusable.h"
#include "nn/norm.h"
#include "torch/ops.h"

namespace memplan {
namespace {

Norm::Fused fusion_of(const Norm& norm, const CausalLm& model, const LigerPatch& patch) {
  const bool final = &norm == &model.final_norm();
  const bool of_heads = dynamic_cast<const AttentionModule*>(norm.parent()) != nullptr;
  const bool of_layer = norm.parent()->kind() == ModuleKind::layer && norm.name().ends_with("_layernorm");
  if (!(of_heads ? patch.has(LigerPatch::head_norms) : final || of_layer)) return Norm::Fused::no;
  const bool copies = patch.has(final ? LigerPatch::final_norm_copies : LigerPatch::layer_norms_copy);
  return copies ? Norm::Fused::copying : Norm::Fused::in_place;
}

// A head that is a unit of its own is still sharded. Liger has FSDP1 gather it, and under FSDP2 fails; we go on as if
// that had gathered it too.
Tensor with_head(Distribution& model, const Tensor& hidden, Tensor (*loss)(const Tensor&, const Tensor&)) {
  Linear& head = model.model().head();
  Process& process = head.process();
  const Scoped label(process.label, {head.scope(), Category::logits});
  const Tensor& weight = head.weight().value;
  const bool at_hand = weight.is_resident() && is_card(weight.place());
  Wrapper* unit = head.outer != nullptr ? head.outer : head.inner;
  if (at_hand || unit == nullptr || process.job().parallelism.strategy != Strategy::fsdp) {
    return loss(hidden, model.borrow(head.weight()));
  }
  if (head.outer == nullptr) process.raise(FaultKind::head_sharded, head.path());
  Inputs inputs{hidden};
  unit->enter(inputs);
  Tensor result = loss(inputs.hidden, head.weight().value);
  unit->leave(std::span(&result, 1));
  return result;
}

}  // namespace

void apply_liger(CausalLm& model) {
  const LigerPatch patch = liger_patch(model.architecture());
  for (Module* module : model.modules()) {
    if (auto* norm = dynamic_cast<Norm*>(module); norm != nullptr && patch.has(LigerPatch::norms)) {
      norm->fused = fusion_of(*norm, model, patch);
    }
    if (auto* fusable = dynamic_cast<Fusable*>(module)) {
      const bool experts = dynamic_cast<FusedExperts*>(module) != nullptr;
      fusable->fused = patch.has(experts ? LigerPatch::experts : LigerPatch::gated_mlp);
    }
  }
}

Outputs predict_with_liger(Distribution& model, const TokenBatch& batch, bool use_cache, bool skip_logits) {
  CausalLm& lm = model.model();
  if (skip_logits) {
    Outputs outputs = lm.decode(batch, use_cache);
    outputs.loss = with_head(model, outputs.hidden, &liger_linear_cross_entropy);
    lm.add_router_loss(outputs, batch);
    outputs.hidden = {};
    return outputs;
  }
  if (!liger_patch(lm.architecture()).has(LigerPatch::cross_entropy)) return lm.predict(batch, use_cache);
  TokenBatch unlabelled = batch;
  unlabelled.labels = {};
  Outputs outputs = lm.predict(unlabelled, use_cache);
  const Scoped label(lm.process().label, {lm.head().scope(), Category::logits});
  outputs.loss = liger_cross_entropy(to(outputs.logits, DType::float32));
  return outputs;
}

Tensor liger_preference_loss(Distribution& model, const Tensor& hidden) {
  return with_head(model, hidden, &liger_linear_preference);
}

}  // namespace memplan
