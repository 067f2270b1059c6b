#pragma once

#include "base/fields.h"
#include "families/family.h"

namespace memplan {

// Reads a profile of the kind "learned_family". Throws InputError, naming file, line and key.
Family read_learned_family(const Fields& fields);

}  // namespace memplan
