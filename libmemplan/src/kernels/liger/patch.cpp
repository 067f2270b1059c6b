#include "kernels/liger/patch.h"

#include <span>

#include "kernels/liger/kernels.h"
#include "nn/attention.h"
#include "nn/experts/fused_experts.h"
#include "nn/gated.h"
#include "nn/norm.h"
#include "torch/ops.h"

namespace memplan {
namespace {

bool patches(const CausalLm& model, KernelPart part) { return model.architecture().family.is_patched("liger", part); }

template <bool in_place>
Tensor fused_norm(const Tensor& x, const Tensor& weight) {
  return liger_rms_norm(x, weight, in_place);
}

decltype(Norm::kernel) kernel_of(const Norm& norm, const CausalLm& model) {
  const bool final = &norm == &model.final_norm();
  const bool of_heads = dynamic_cast<const AttentionModule*>(norm.parent()) != nullptr;
  const bool of_layer = norm.parent()->kind() == ModuleKind::layer && norm.name().ends_with("_layernorm");
  if (!(of_heads ? patches(model, KernelPart::head_norms) : final || of_layer)) return nullptr;
  const bool copies = patches(model, final ? KernelPart::final_norm_copies : KernelPart::layer_norms_copy);
  return copies ? fused_norm<false> : fused_norm<true>;
}

// A head that is a unit of its own is still sharded. Liger has FSDP1 gather it, and under FSDP2 fails; we go on as if
// that had gathered it too.
Tensor with_head(Distribution& model, const Tensor& hidden,
                 const std::function<Tensor(const Tensor&, const Tensor&)>& loss) {
  Linear& head = model.model().head();
  Process& process = head.process();
  const Scoped label(process.label, {head.scope(), Category::logits});
  const Tensor& weight = head.weight().value;
  const bool at_hand = weight.is_resident() && is_card(weight.place());
  Wrapper* unit = head.wrappers().empty() ? nullptr : head.wrappers().front().wrapper;
  if (at_hand || unit == nullptr || !uses_fsdp(model.job())) {
    return loss(hidden, model.borrow(head.weight()));
  }
  if (head.wrapper_at(WrapperOrder::enclosing_module) == nullptr) process.raise(FaultKind::head_sharded, head.path());
  Inputs inputs{hidden};
  unit->enter(inputs);
  Tensor result = loss(inputs.hidden, head.weight().value);
  unit->leave(std::span(&result, 1));
  return result;
}

}  // namespace

void apply_liger(CausalLm& model) {
  for (Module* module : model.modules()) {
    if (auto* norm = dynamic_cast<Norm*>(module); norm != nullptr && patches(model, KernelPart::norms)) {
      norm->kernel = kernel_of(*norm, model);
    }
    if (auto* gated = dynamic_cast<Gated*>(module); gated != nullptr && patches(model, KernelPart::gated_mlp))
      gated->gate_kernel = liger_gate;
    if (auto* experts = dynamic_cast<FusedExperts*>(module); experts != nullptr && patches(model, KernelPart::experts))
      experts->kernel = liger_experts;
  }
  apply_liger_to_classes(model);
}

void apply_liger_to_classes(CausalLm& model) {
  if (!model.architecture().family.is_patched("liger", KernelPart::rotary)) return;
  for (Module* module : model.modules()) {
    if (auto* attention = dynamic_cast<AttentionModule*>(module)) attention->rotary_kernel = liger_rotary;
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
  if (!lm.architecture().family.is_patched("liger", KernelPart::cross_entropy)) return lm.predict(batch, use_cache);
  TokenBatch unlabelled = batch;
  unlabelled.labels = {};
  Outputs outputs = lm.predict(unlabelled, use_cache);
  const Scoped label(lm.process().label, {lm.head().scope(), Category::logits});
  outputs.loss = liger_cross_entropy(to(outputs.logits, DType::float32));
  return outputs;
}

Tensor liger_preference_loss(Distribution& model, const Tensor& hidden) {
  return with_head(model, hidden, [&](const Tensor& states, const Tensor& weight) {
    return liger_linear_preference(states, weight, model.job().batch.accumulation > 1);
  });
}

}  // namespace memplan
