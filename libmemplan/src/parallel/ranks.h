#pragma once

#include <vector>

#include "spec/job.h"

namespace memplan {

// `count` ranks that behave alike, of which `rank` is the first.
struct RankKind {
  int rank = 0;
  int count = 1;
  int on_first_node = 1;  // how many of them share the node of rank 0
};

std::vector<RankKind> rank_kinds(const Job& job);

}  // namespace memplan
