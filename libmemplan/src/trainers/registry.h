#pragma once

#include <span>
#include <string_view>

#include "spec/trainer_traits.h"

namespace memplan {

std::span<const TrainerTraits> known_trainers();
// Null for one that is not modelled.
const TrainerTraits* trainer_named(std::string_view name);

}  // namespace memplan
