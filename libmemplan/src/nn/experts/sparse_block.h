#pragma once

#include <string>
#include <utility>

#include "nn/blocks.h"
#include "nn/module.h"

namespace memplan {

class ExpertModules;
class FusedExperts;

// A router and its experts, in place of a layer's MLP, and the shared MLP if the family has one.
class SparseBlock : public Module {
 public:
  SparseBlock(Module& parent, std::string name, const Architecture& architecture);

  // The router's logits of the last call, if the job has a loss on them.
  Tensor take_router_logits() { return std::move(router_logits_); }

 protected:
  Tensor forward(const Inputs& inputs) override;

 private:
  void add_experts(const Architecture& architecture);
  Tensor route(const Tensor& x, const Tensor& logits) const;

  const MixtureOfExperts& mixture_;
  Module* router_ = nullptr;
  FusedExperts* fused_ = nullptr;  // one of these two
  ExpertModules* modules_ = nullptr;
  Module* shared_ = nullptr;
  Module* shared_gate_ = nullptr;
  Tensor router_logits_;
};

// For Blocks::mlp: a sparse block, or the plain MLP in a layer that has no experts.
Module& add_mlp_or_experts(Module& parent, std::string name, const Architecture& architecture, int layer);
// Llama's, with that.
Blocks mixture_blocks();

}  // namespace memplan
