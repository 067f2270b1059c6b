#pragma once

#include "nn/causal_lm.h"

namespace memplan {

// Casts the parameters that `wanted` picks, but for quantized ones.
template <class Predicate>
void cast_if(CausalLm& model, DType dtype, const Predicate& wanted) {
  for (Parameter* parameter : model.parameters()) {
    if (!parameter->quantized && wanted(*parameter)) parameter->move(result_place(parameter->value.place()), dtype);
  }
}

inline bool is_norm(const Parameter& parameter) { return parameter.owner->kind() == ModuleKind::norm; }

}  // namespace memplan
