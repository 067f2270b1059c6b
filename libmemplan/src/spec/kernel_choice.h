#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "spec/family_traits.h"

namespace memplan {

// A library of kernels that a job turns on, and how it departs from the library's defaults.
struct KernelChoice {
  std::string_view library;
  std::vector<KernelPart> left_out{};
  std::vector<KernelPart> added{};
  std::int64_t tiles = 0;  // for one that works on a row in pieces; 0 leaves their number to it
};

}  // namespace memplan
