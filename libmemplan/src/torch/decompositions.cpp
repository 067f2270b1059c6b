#include "torch/decompositions.h"

#include <algorithm>

#include "torch/process.h"

namespace memplan {
namespace {

Tensor floats_beside(const Tensor& neighbour, const Shape& shape, const char* what) {
  return empty_beside(neighbour, shape, DType::float32, what);
}

// cuSOLVER's routines share a buffer of this many values at least.
constexpr std::int64_t least_solver_values = 786'432;

// What `cusolverDnSgesvdj_bufferSize` answers, as a sweep of shapes showed. A matrix that is not square is first
// reduced by a QR decomposition, and a wide one is transposed for that.
std::int64_t jacobi_workspace_values(std::int64_t rows, std::int64_t columns) {
  const std::int64_t side = std::min(rows, columns);
  const std::int64_t square = side * side;
  const std::int64_t rotations = 65 * side + square / 256;
  if (rows == columns) return 2 * square + rotations;
  const std::int64_t reduction = rows * columns + square + std::max(384 * std::max(rows, columns), least_solver_values);
  return std::max(reduction, 3 * square) + rotations + (rows < columns ? rows * columns : 0);
}

// `torch.linalg.qr(matrix).Q`, of a tall one.
Tensor orthonormal_basis(const Tensor& matrix) {
  Tensor basis = floats_beside(matrix, matrix.shape(), "basis");
  scratch(floats_beside(matrix, {std::max(matrix.numel(), least_solver_values)}, "qr_workspace"));
  return basis;
}

}  // namespace

Svd svd(Process& process, const Shape& matrix, Place place) {
  const auto floats = [&](const Shape& shape, const char* what) {
    return empty(process, shape, DType::float32, place, what);
  };
  const std::int64_t side = std::min(matrix[0], matrix[1]);
  Svd parts;
  parts.left = floats({matrix[0], side}, "singular_vectors");
  parts.right = floats({side, matrix[1]}, "singular_vectors");
  parts.values = floats({side}, "singular_values");
  const Tensor overwritten = floats(matrix, "svd_input");
  const std::int64_t of_lapack = 4 * side * side + 7 * side;  // `sgesdd`
  scratch(floats({is_card(place) ? jacobi_workspace_values(matrix[0], matrix[1]) : of_lapack}, "svd_workspace"));
  return parts;
}

Svd svd(const Tensor& matrix) { return svd(matrix.process(), matrix.shape(), result_place(matrix.place())); }

Svd low_rank_svd(const Tensor& matrix, std::int64_t rank, std::int64_t rounds) {
  const auto [narrow, wide] = std::minmax({matrix.size(0), matrix.size(1)});
  matrix.process().use_blas(matrix.place());
  Tensor basis;
  {
    const Tensor random = floats_beside(matrix, {narrow, rank}, "random_basis");
    Tensor product = floats_beside(matrix, {wide, rank}, "projection");
    basis = orthonormal_basis(product);
    // Every round allocates as the first does.
    for (const std::int64_t rows : {narrow, wide}) {
      if (rounds == 0) break;
      product = floats_beside(matrix, {rows, rank}, "projection");
      basis = orthonormal_basis(product);
    }
  }
  const Tensor projected = floats_beside(matrix, {rank, narrow}, "projection");
  Svd parts = svd(projected);
  parts.left = floats_beside(matrix, {wide, rank}, "singular_vectors");
  return parts;
}

}  // namespace memplan
