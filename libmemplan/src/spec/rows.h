#pragma once

#include <cstdint>
#include <vector>

namespace memplan {

// An example as the collator gets it: cut, and packed if the job packs.
struct DataRow {
  std::int64_t tokens = 0;
  std::int64_t labels = 0;  // the tokens that a loss scores
};
using DataRows = std::vector<DataRow>;

// What a batch holds, as shares of what it would hold if every row were like the longest.
struct Fill {
  double tokens = 1;
  double labels = 1;

  bool operator==(const Fill&) const = default;
};

}  // namespace memplan
