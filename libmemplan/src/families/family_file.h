#pragma once

#include "base/fields.h"
#include "families/family.h"

namespace memplan {

// A profile of the kind "family", as docs/family-profiles.md describes it. Throws InputError.
Family read_family_file(const Fields& fields);

// These keys are alike in a learned family's profile.
Version version_in(const Fields& fields, std::string_view key);
Kernels kernels_in(const Fields& fields);

}  // namespace memplan
