#include "optim/trained.h"

#include <algorithm>
#include <string_view>

namespace memplan {

Tensor Trained::beside(Process& process, const Shape& other_shape, DType other_dtype, const char* what) const {
  const Scoped label(process.label, {scope, Category::optimizer});
  return empty(process, other_shape, other_dtype, place, what);
}

Trained as_trained(const Parameter& parameter) {
  const Tensor& value = parameter.value;
  const bool decays = parameter.owner->kind() != ModuleKind::norm && std::string_view(parameter.name) != "bias";
  return {value.shape(),
          value.dtype(),
          result_place(value.place()),
          parameter.owner->scope(),
          decays,
          parameter.owner->kind() == ModuleKind::embedding};
}

std::vector<TrainedGroup> group_by_place_and_dtype(const TrainedGroup& tensors) {
  std::vector<TrainedGroup> groups;
  for (const Trained* tensor : tensors) {
    const auto alike = std::ranges::find_if(groups, [&](const TrainedGroup& group) {
      return group[0]->place == tensor->place && group[0]->dtype == tensor->dtype;
    });
    (alike == groups.end() ? groups.emplace_back() : *alike).push_back(tensor);
  }
  return groups;
}

}  // namespace memplan
