#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "nn/module.h"
#include "spec/job.h"

namespace memplan {

// How stages 1 and 2 lay a group of parameters end to end, and cut it into one partition for each rank.
struct FlatLayout {
  struct Entry {
    Parameter* parameter;
    std::int64_t start;
    std::int64_t size;
  };

  FlatLayout(const std::vector<Parameter*>& parameters, const Parallelism& parallelism);

  // How many of the entry's elements lie in that rank's partition.
  std::int64_t share(const Entry& entry, std::int64_t rank) const {
    const std::int64_t end = std::min(entry.start + entry.size, (rank + 1) * partition);
    return std::max<std::int64_t>(end - std::max(entry.start, rank * partition), 0);
  }
  // The size of all parameters that reach into that rank's partition, each counted whole.
  std::int64_t touched(std::int64_t rank) const;

  std::vector<Entry> entries;
  std::int64_t size = 0;  // without the padding
  std::int64_t partition = 0;
};

}  // namespace memplan
