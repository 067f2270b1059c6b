#include "nn/towers.h"

#include <algorithm>
#include <string>

#include "nn/linear.h"
#include "nn/norm.h"
#include "spec/tower.h"

namespace memplan {
namespace {

Module& add_module(Module& parent, const Part& part, const std::string& name) {
  if (part.forward && parent.spec().images) return parent.add_child<PartModule>(name, part);
  const ModuleKind kind = part.kind == Part::Kind::norm ? ModuleKind::norm : ModuleKind::other;
  return parent.add_child<Module>(name, part.class_name, kind);
}

Module& add_part(Module& parent, const Part& part, const std::string& name) {
  const Shape weight = part.parameters.empty() ? Shape() : part.parameters[0].second;
  if (part.kind == Part::Kind::linear) {
    return parent.add_child<Linear>(name, weight[1], weight[0], part.parameters.size() > 1);
  }
  if (part.kind == Part::Kind::embedding) return parent.add_child<Embedding>(name, weight[0], weight[1]);
  if (part.kind == Part::Kind::norm && parent.spec().images) {
    return parent.add_child<Norm>(name, weight[0], part.norm_kind);
  }
  Module& module = add_module(parent, part, name);
  for (const auto& [parameter, shape] : part.parameters) module.add_parameter(parameter, shape);
  if (part.kind == Part::Kind::list) {
    for (std::int64_t i = 0; i < part.copies; ++i) add_part(module, part.children[0], std::to_string(i));
  } else {
    for (const Part& child : part.children) add_part(module, child, child.name);
  }
  return module;
}

std::int64_t count_values(const Part& part) {
  std::int64_t count = 0;
  for (const auto& [name, shape] : part.parameters) count += shape.numel();
  for (const Part& child : part.children) count += count_values(child);
  return part.kind == Part::Kind::list ? count * part.copies : count;
}

}  // namespace

PartModule::PartModule(Module& parent, std::string name, const Part& part)
    : Module(parent, std::move(name), part.class_name), part_(part) {}

Module& PartModule::operator[](std::string_view child) { return child_named(*this, child); }

bool PartModule::checkpoints() const { return part_.checkpoints; }

bool PartModule::embeds_input() const { return part_.embeds_input; }

Tensor PartModule::forward(const Inputs& inputs) {
  Tensor output = part_.forward->run(*this, inputs);
  if (output_requires_grad) output.set_requires_grad(true);
  return output;
}

Module& child_named(Module& parent, std::string_view name) {
  Module* found = parent.child(name);
  if (found == nullptr) broken("a module lacks a child");
  return *found;
}

std::int64_t count_skipped_values(const ModelSpec& spec) {
  std::int64_t count = 0;
  if (!spec.skips_towers) return count;
  for (const auto& tower : spec.architecture.towers) count += count_values(tower->root);
  return count;
}

Module& container_at(Module& root, std::string_view path) {
  if (path.empty()) return root;
  const std::string_view name = path.substr(0, path.find('.'));
  Module* found = root.child(name);
  Module& child = found != nullptr ? *found : root.add_child<Module>(std::string(name), "Model");
  return container_at(child, path.substr(std::min(path.size(), name.size() + 1)));
}

void add_towers(Module& root, const Architecture& architecture, bool after_decoder, std::vector<Module*>& roots) {
  if (root.spec().skips_towers) return;
  for (const auto& tower : architecture.towers) {
    if (tower->after_decoder != after_decoder) continue;
    roots.push_back(&add_part(container_at(root, tower->parent), tower->root, tower->root.name));
  }
}

std::vector<PartModule*> called_parts(Module& root) {
  std::vector<PartModule*> parts;
  if (!root.spec().images) return parts;
  for (Module* module : root.modules()) {
    if (auto* part = dynamic_cast<PartModule*>(module)) parts.push_back(part);
  }
  return parts;
}

}  // namespace memplan
