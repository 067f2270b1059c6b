#pragma once

#include "base/fields.h"
#include "families/family.h"

namespace memplan {

// A profile of the kind "family", as docs/family-profiles.md describes it. Throws InputError.
Family read_family_file(const Fields& fields);

}  // namespace memplan
