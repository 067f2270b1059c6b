#include "nn/experts/sparse_block.h"

#include "nn/blocks.h"
#include "nn/experts/expert_modules.h"
#include "nn/experts/fused_experts.h"
#include "nn/experts/router.h"
#include "nn/linear.h"
#include "nn/mlp.h"
#include "spec/behaviour/experts.h"
#include "spec/mixture.h"
#include "torch/ops.h"

namespace memplan {

SparseBlock::SparseBlock(Module& parent, std::string name, const Architecture& a)
    : Module(parent, std::move(name), "SparseMoeBlock"), mixture_(*a.mixture) {
  const bool qwen = mixture_.kind == MixtureKind::qwen;
  const bool experts_first =
      qwen ? mixture_.shared_width == 0 && experts_are_fused(process().stack()) : mixture_.shared_width > 0;
  if (experts_first) add_experts(a);
  router_ = &add_router(*this, a);
  if (!experts_first) add_experts(a);
  if (mixture_.shared_width == 0) return;
  shared_ = &add_child<GatedMlp>(qwen ? "shared_expert" : "shared_experts", a, GatedMlp::Width{mixture_.shared_width});
  if (qwen) shared_gate_ = &add_child<Linear>("shared_expert_gate", a.hidden_size, 1);
}

void SparseBlock::add_experts(const Architecture& a) {
  if (mixture_.once_modules && !experts_are_fused(process().stack())) {
    modules_ = &add_child<ExpertModules>(a);
  } else {
    fused_ = &add_child<FusedExperts>(a);
  }
}

Tensor SparseBlock::route(const Tensor& x, const Tensor& logits) const {
  const Tensor weights = choose_experts(logits, mixture_);
  if (fused_ != nullptr) return fused_->route(x, weights);
  const bool casts = mixture_.kind == MixtureKind::mixtral || mixture_.kind == MixtureKind::qwen;
  return modules_->route(x, casts ? to(weights, x.dtype()) : weights);
}

Tensor SparseBlock::forward(const Inputs& inputs) {
  Tensor hidden = inputs.hidden;
  if (mixture_.jitters && process().training) hidden = mul(hidden, empty_like(hidden, "noise"), "jittered");
  const Tensor x = reshape(hidden, {-1, hidden.size(-1)});
  Tensor shared = shared_gate_ != nullptr ? (*shared_)(x) : Tensor();
  const bool takes_own_view = shared_ != nullptr && shared_gate_ == nullptr;  // DeepSeek's router
  const Tensor logits = (*router_)(takes_own_view ? reshape(hidden, x.shape()) : x);
  if (spec().router_loss && !process().in_backward) router_logits_ = logits;
  Tensor output = reshape(route(takes_own_view ? reshape(hidden, x.shape()) : x, logits), hidden.shape());
  if (shared_ == nullptr) return output;
  if (shared_gate_ != nullptr) {
    shared = mul(sigmoid((*shared_gate_)(x)), shared, "gated");
  } else {
    shared = (*shared_)(hidden);
  }
  return add(output, reshape(shared, hidden.shape()), "output");
}

Module& add_mlp_or_experts(Module& parent, std::string name, const Architecture& a, int layer) {
  if (!a.mixture || !a.mixture->is_sparse(layer)) return parent.add_child<GatedMlp>(std::move(name), a, layer);
  if (a.mixture->kind == MixtureKind::mixtral && !experts_are_fused(parent.process().stack()))
    name = "block_sparse_moe";
  return parent.add_child<SparseBlock>(std::move(name), a);
}

Blocks mixture_blocks() {
  Blocks blocks = llama_blocks();
  blocks.mlp = add_mlp_or_experts;
  return blocks;
}

}  // namespace memplan
