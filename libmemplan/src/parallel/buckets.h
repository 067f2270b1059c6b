#pragma once

#include <span>
#include <vector>

#include "torch/tensor.h"

namespace memplan {

struct Bucket {
  std::int64_t numel = 0;
  DType dtype{};
  int tensors = 0;
};

// torch.distributed's grouping: tensors of one dtype join a bucket until it has reached its limit.
std::vector<Bucket> fill_buckets(std::span<const Tensor> tensors, Bytes first_limit, Bytes limit);

// Rank 0's tensors go to the others as flat copies of 250 MiB or more, two at a time.
void broadcast_coalesced(std::span<const Tensor> tensors);

}  // namespace memplan
