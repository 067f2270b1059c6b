#include "families/reading/tower.h"

#include "base/errors.h"

namespace memplan {
namespace {

double count_values(const Part& part) {
  double values = 0;
  for (const auto& parameter : part.parameters) values += static_cast<double>(parameter.second.numel());
  for (const Part& child : part.children) values += count_values(child);
  return part.kind == Part::Kind::list ? values * static_cast<double>(part.copies) : values;
}

}  // namespace

void add_tower(Architecture& model, Tower tower) {
  if (count_values(tower.root) > 1e12) {
    throw InputError("the model's vision_config or audio_config gives " + tower.root.name + " over 1e12 parameters");
  }
  model.towers.push_back(std::make_shared<const Tower>(std::move(tower)));
}

}  // namespace memplan
