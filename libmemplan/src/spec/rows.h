#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace memplan {

// An example as the collator gets it: cut, and packed if the job packs.
struct DataRow {
  std::int64_t tokens = 0;
  std::int64_t labels = 0;  // the tokens that a loss scores
};
using DataRows = std::vector<DataRow>;

// How long a run is taken to be: Trainer's three epochs, and at least so many batches, since the rows may be a sample.
inline std::int64_t batches_in_a_run(std::int64_t rows, std::int64_t rows_in_a_batch) {
  return std::max<std::int64_t>(3 * rows / rows_in_a_batch, 1000);
}

// What a batch holds, as shares of what it would hold if every row were like the longest.
struct Fill {
  double tokens = 1;
  double labels = 1;

  bool operator==(const Fill&) const = default;
};

}  // namespace memplan
