#pragma once

#include <cstdint>
#include <vector>

#include "spec/rows.h"

namespace memplan {

struct BatchShape {
  std::int64_t rows = 0;  // examples, as the user counts them
  std::int64_t length = 0;
  bool padded = false;
  Fill fill;

  bool operator==(const BatchShape&) const = default;
};

// One step of the optimizer.
struct Step {
  std::vector<BatchShape> batches;
  std::int64_t more_batches = 0;  // like the first: they are fetched with the others, and not walked

  bool operator==(const Step&) const = default;
};

using Schedule = std::vector<Step>;

}  // namespace memplan
