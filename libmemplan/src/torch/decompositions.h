#pragma once

#include <cstdint>

#include "torch/tensor.h"

// Decompositions of an fp32 matrix, with the workspaces of cuSOLVER and LAPACK. Autograd does not see them.

namespace memplan {

struct Svd {
  Tensor left;
  Tensor values;
  Tensor right;
};

// `torch.linalg.svd(matrix, full_matrices=False)`
Svd svd(Process& process, const Shape& matrix, Place place);
Svd svd(const Tensor& matrix);
// `torch.svd_lowrank(matrix, rank, niter=rounds)`
Svd low_rank_svd(const Tensor& matrix, std::int64_t rank, std::int64_t rounds);

}  // namespace memplan
