#pragma once

#include "nn/module.h"

namespace memplan {

// Experts as transformers 4 has them: a list of MLPs.
class ExpertModules : public Module {
 public:
  ExpertModules(Module& parent, const Architecture& architecture);

  // `x` is [tokens, hidden], and `weights` [tokens, chosen experts]. The list itself is never called.
  Tensor route(const Tensor& x, const Tensor& weights);

 private:
  Tensor take_turn(const Tensor& rows, std::int64_t first, std::int64_t count) const;
  Tensor route_sorted(const Tensor& x, const Tensor& weights, std::int64_t turns) const;

  const MixtureOfExperts& mixture_;
};

}  // namespace memplan
