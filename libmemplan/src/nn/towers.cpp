#include "nn/towers.h"

#include <algorithm>
#include <string>

#include "nn/linear.h"
#include "spec/tower.h"

namespace memplan {
namespace {

void add_part(Module& parent, const Part& part, const std::string& name) {
  if (part.kind == Part::Kind::linear || part.kind == Part::Kind::embedding) {
    const Shape& weight = part.parameters[0].second;
    if (part.kind == Part::Kind::linear) {
      parent.add_child<Linear>(name, weight[1], weight[0], part.parameters.size() > 1);
    } else {
      parent.add_child<Embedding>(name, weight[0], weight[1]);
    }
    return;
  }
  const ModuleKind kind = part.kind == Part::Kind::norm ? ModuleKind::norm : ModuleKind::other;
  auto& module = parent.add_child<Module>(name, part.class_name, kind);
  for (const auto& [parameter, shape] : part.parameters) module.add_parameter(parameter, shape);
  if (part.kind == Part::Kind::list) {
    for (std::int64_t i = 0; i < part.copies; ++i) add_part(module, part.children[0], std::to_string(i));
  } else {
    for (const Part& child : part.children) add_part(module, child, child.name);
  }
}

std::int64_t count_values(const Part& part) {
  std::int64_t count = 0;
  for (const auto& [name, shape] : part.parameters) count += shape.numel();
  for (const Part& child : part.children) count += count_values(child);
  return part.kind == Part::Kind::list ? count * part.copies : count;
}

}  // namespace

std::int64_t count_skipped_values(const ModelSpec& spec) {
  std::int64_t count = 0;
  if (!spec.skips_towers) return count;
  for (const auto& tower : spec.architecture.towers) count += count_values(tower->root);
  return count;
}

Module& container_at(Module& root, std::string_view path) {
  if (path.empty()) return root;
  const std::string_view name = path.substr(0, path.find('.'));
  const auto found = std::ranges::find_if(root.children(), [&](const auto& child) { return child->name() == name; });
  Module& child = found != root.children().end() ? **found : root.add_child<Module>(std::string(name), "Model");
  return container_at(child, path.substr(std::min(path.size(), name.size() + 1)));
}

void add_towers(Module& root, const Architecture& architecture, bool after_decoder) {
  if (root.spec().skips_towers) return;
  for (const auto& tower : architecture.towers) {
    if (tower->after_decoder != after_decoder) continue;
    add_part(container_at(root, tower->parent), tower->root, tower->root.name);
  }
}

}  // namespace memplan
