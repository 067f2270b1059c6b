#include "weights/freezing.h"

#include <algorithm>

#include "base/errors.h"
#include "base/name_pattern.h"
#include "nn/linear.h"
#include "weights/lora_targets.h"

namespace memplan {
namespace {

class WantedNames {
 public:
  explicit WantedNames(const std::vector<std::string>& patterns) {
    std::size_t cost = 0;
    for (const std::string& pattern : patterns) {
      cost += patterns_.emplace_back(pattern, "trainable_modules").cost();
      check_pattern_cost(cost, "trainable_modules");
    }
  }

  bool has(const std::string& name) const {
    return std::ranges::any_of(patterns_, [&](const NamePattern& pattern) { return pattern.is_found_in(name); });
  }

 private:
  std::vector<NamePattern> patterns_;
};

// As a PeftModel's `named_parameters` has it.
std::string name_in_peft_model(const Parameter& parameter) {
  const Module& owner = *parameter.owner;
  const auto* layer = dynamic_cast<const Linear*>(&owner);
  const auto* table = dynamic_cast<const Embedding*>(&owner);
  const char* inner = ".";
  if (parameter.category == Category::adapters) {
    if (layer != nullptr) inner = ".default.";
  } else if (parameter.trained) {
    inner = ".modules_to_save.default.";
  } else if ((layer != nullptr && layer->adapter) || (table != nullptr && table->adapter)) {
    inner = ".base_layer.";
  }
  return "base_model.model." + name_in_release(owner) + inner + parameter.name;
}

}  // namespace

void freeze_all_but(Module& model, const std::vector<std::string>& patterns) {
  const WantedNames wanted(patterns);
  for (Parameter* parameter : model.parameters()) {
    // Patterns that memplan makes follow our tree, and a user's follow the release.
    const std::string name = parameter->owner->path() + '.' + parameter->name;
    const std::string real_name = name_in_release(*parameter->owner) + '.' + parameter->name;
    if (!wanted.has(name) && (real_name == name || !wanted.has(real_name))) parameter->set_trained(false);
  }
}

void choose_trained_beside_adapters(Module& model, const std::vector<std::string>& patterns) {
  const WantedNames wanted(patterns);
  for (Parameter* parameter : model.parameters()) {
    const bool trained = wanted.has(name_in_peft_model(*parameter));
    if (trained && parameter->quantized) {
      throw Unsupported("trainable_modules",
                        "training " + parameter->owner->path() + ", which is quantized, is not modelled");
    }
    parameter->set_trained(trained);
  }
}

}  // namespace memplan
