#include "parallel/wrap_policy.h"

#include <algorithm>

#include "spec/behaviour/distribution.h"

namespace memplan {
namespace {

// A decoder layer has its real class name. Its parts have theirs less the family's: "MLP" for LlamaMLP.
bool is_instance(const Module& module, const std::string& class_name, const Architecture& architecture) {
  if (module.class_name() == class_name) return true;
  const std::string_view layer_class = architecture.layer_class;
  const std::string_view family = layer_class.substr(0, layer_class.find("DecoderLayer"));
  return class_name.starts_with(family) && class_name.substr(family.size()) == module.class_name();
}

class Policy {
 public:
  Policy(const Job& job, CausalLm& model) : model_(model), job_(job), fsdp_(job_.parallelism.fsdp) {
    // For FSDP1 with adapters, Trainer puts in PEFT's policy: the layers, and each trained leaf.
    for_peft_ = fsdp_.version == 1 && job_.lora && trainer_adapts_fsdp1_to_peft(job_.stack);
    if (!for_peft_ && fsdp_.wrap != WrapPolicy::by_layer) return;
    const std::vector<Module*> all = model.modules();
    by_own_layers_ = fsdp_.wrap_classes.empty();
    const bool insists = for_peft_ || !skips_absent_default_layers(job.stack);  // PEFT's policy still does
    for (const std::string& name : by_own_layers_ ? model.architecture().other_layer_classes : fsdp_.wrap_classes) {
      const auto matches = [&](const Module* module) { return is_instance(*module, name, model.architecture()); };
      if (std::ranges::any_of(all, matches)) {
        classes_.push_back(name);
      } else if (!by_own_layers_ || insists) {
        model.process().raise(FaultKind::wrap_class_missing, {}, name);
      }
    }
    if (by_own_layers_ && insists && model.architecture().family.has(Quirk::names_tower_layers, job.stack)) {
      model.process().raise(FaultKind::wrap_class_missing, {}, "SiglipVisionEmbeddings");
    }
    by_own_layers_ = by_own_layers_ || classes_.empty();
  }

  // Returns how many values below `module` are in no unit yet; FSDP2's size policy counts them all.
  std::int64_t visit(Module& module, std::vector<Module*>& units) const {
    std::int64_t size = 0;
    for (const auto& parameter : module.own_parameters) size += parameter->value.numel();
    for (const auto& child : module.children()) size += visit(*child, units);
    if (&module == &model_ || !wraps(module, size)) return size;
    units.push_back(&module);
    return fsdp_.version == 1 ? 0 : size;
  }

 private:
  bool wraps(const Module& module, std::int64_t size) const {
    const bool trained_leaf =
        module.children().empty() && !module.own_parameters.empty() && module.own_parameters[0]->trained;
    if (for_peft_ && trained_leaf && module.class_name() != "ParameterDict") return true;  // that has no `weight`
    if (!for_peft_ && fsdp_.wrap == WrapPolicy::by_size) {
      const bool large = size > 0 && size >= fsdp_.min_num_params + (fsdp_.version == 1 ? 0 : 1);
      if (large && fsdp_.version == 2 && module.class_name() == "ModuleList") {
        model_.process().raise(FaultKind::fsdp2_wraps_container, module.path());
      }
      return large && typeid(module) != typeid(Module);  // a container is never called
    }
    if (by_own_layers_ && module.kind() == ModuleKind::layer) return true;
    return std::ranges::any_of(
        classes_, [&](const std::string& name) { return is_instance(module, name, model_.architecture()); });
  }

  CausalLm& model_;
  const Job& job_;
  const Fsdp& fsdp_;
  bool for_peft_ = false;
  bool by_own_layers_ = false;
  std::vector<std::string> classes_;
};

// Each of the two units then makes a parameter of its own from the tied weight.
void untie_if_split(const Job& job, CausalLm& model, const std::vector<Module*>& units) {
  if (&model.embedding().weight() != &model.head().weight()) return;
  const Module* unit = &model.embedding();
  while (unit != nullptr && std::ranges::count(units, unit) == 0) unit = unit->parent();
  if (unit == nullptr) return;
  if (runs_fsdp(job, 1) && job.parallelism.fsdp.use_orig_params) {
    model.process().raise(FaultKind::fsdp1_splits_tied_weight, unit->path());
  }
  model.untie();
  Parameter& weight = model.head().weight();
  weight.assign(weight.value);
}

void collect_unclaimed(Module& module, std::vector<Parameter*>& found) {
  for (const auto& parameter : module.own_parameters) {
    const bool seen = parameter.use_count() > 1 && std::ranges::find(found, parameter.get()) != found.end();
    if (!parameter->sharded && !seen) found.push_back(parameter.get());
  }
  for (const auto& child : module.children()) collect_unclaimed(*child, found);
}

}  // namespace

std::vector<Module*> modules_to_wrap(const Job& job, CausalLm& model) {
  std::vector<Module*> units;
  Policy(job, model).visit(model, units);
  if (job.parallelism.fsdp.wrap == WrapPolicy::by_size) untie_if_split(job, model, units);
  return units;
}

std::vector<Parameter*> unclaimed_parameters(Module& module) {
  std::vector<Parameter*> found;
  collect_unclaimed(module, found);
  return found;
}

}  // namespace memplan
