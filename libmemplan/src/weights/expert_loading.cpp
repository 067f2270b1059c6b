#include "weights/expert_loading.h"

#include <vector>

#include "nn/experts/parametrized.h"
#include "spec/mixture.h"
#include "torch/views.h"

namespace memplan {

bool reads_down_projection_first(const Module& module) {
  if (module.name() != "experts" || module.own_parameters.empty() || !module.spec().architecture.mixture) return false;
  const ExpertNames& names = module.spec().architecture.mixture->names;
  return !module.spec().experts_stored_apart || names.down < names.gate;
}

Tensor read_converted(const Parameter& parameter, const ReadTensor& read) {
  const auto* owner = dynamic_cast<const Parametrized*>(parameter.owner);
  const int parts = owner != nullptr ? owner->stored_parts(parameter) : 0;
  if (parts == 0) return read(parameter.shape);
  const Shape& whole = parameter.shape;
  std::vector<std::vector<Tensor>> lists(static_cast<std::size_t>(parts));
  for (std::vector<Tensor>& list : lists) {
    for (std::int64_t expert = 0; expert < whole[0]; ++expert) list.push_back(read({1, whole[1] / parts, whole[2]}));
  }
  std::vector<Tensor> stacks;
  for (std::vector<Tensor>& list : lists) {
    stacks.push_back(cat(list, 0, parameter.name));
    list.clear();
  }
  return parts == 1 ? stacks[0] : cat(stacks, 1, parameter.name);
}

}  // namespace memplan
