#include <algorithm>

#include "nn/causal_lm.h"
#include "nn/towers.h"
#include "tools/swift/swift.h"

namespace memplan {

// `patch_frozen_module`: towers that train nothing run without gradients.
void prepare_as_swift(const Job& /*job*/, CausalLm& model) {
  const auto trains_tower = [&](const Parameter* parameter) {
    return parameter->trained && model.in_tower(*parameter->owner);
  };
  if (std::ranges::any_of(model.parameters(), trains_tower)) return;
  for (PartModule* part : called_parts(model)) part->output_requires_grad = false;
}

}  // namespace memplan
