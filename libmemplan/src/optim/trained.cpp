#include "optim/trained.h"

#include <algorithm>
#include <string_view>

#include "base/text.h"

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
          parameter.owner->kind() == ModuleKind::embedding,
          false,
          &parameter};
}

Trained as_trained(const Parameter& parameter, const Tensor& shard) {
  Trained part = as_trained(parameter);
  part.shape = shard.shape();
  part.dtype = shard.dtype();
  part.place = result_place(shard.place());
  part.distributed = true;
  return part;
}

std::string name_of(const Parameter& parameter) { return parameter.owner->path() + '.' + parameter.name; }

bool name_has_any(const Parameter& parameter, std::string_view words) {
  const std::string name = name_of(parameter);
  bool found = false;
  for_each_word(words, ' ', [&](std::string_view word) { found = found || name.find(word) != std::string::npos; });
  return found;
}

bool axolotl_takes_for_embedding(const Parameter& parameter) {
  const Module& owner = *parameter.owner;
  const auto is_its_original = [&](const auto& sibling) {
    return sibling->name() == owner.name() + ".original_module";
  };
  return name_has_any(parameter, "embed_tokens lm_head") ||
         (owner.parent() != nullptr && std::ranges::any_of(owner.parent()->children(), is_its_original));
}

// They all point into one array, which is in that order.
TrainedGroup in_model_order(TrainedGroup tensors) {
  std::ranges::sort(tensors);
  return tensors;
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
