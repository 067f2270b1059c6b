#include "weights/lora_init.h"

#include <algorithm>

#include "spec/behaviour/adapters.h"
#include "torch/decompositions.h"
#include "torch/process.h"

namespace memplan {
namespace {

// `.to(place, dtype)`, which copies only if it must.
Tensor converted(const Tensor& tensor, Place place, DType dtype, const char* what) {
  const bool same = result_place(tensor.place()) == place && tensor.dtype() == dtype;
  return same ? detach(tensor) : empty_like(tensor, dtype, place, what);
}

Tensor matrix_beside(const Tensor& neighbour, std::int64_t rows, std::int64_t columns, const char* what) {
  return empty_beside(neighbour, {rows, columns}, DType::float32, what);
}

void replace_weight(Parameter& weight, const Tensor& residual) {
  const Tensor narrow = converted(residual, result_place(weight.value.place()), weight.value.dtype(), "weight");
  narrow.relabel(weight.category, "weight");
  weight.assign(narrow);
}

std::vector<Tensor> pissa(Parameter& weight, const Lora& lora, std::int64_t rank) {
  Tensor wide = converted(weight.value, result_place(weight.value.place()), DType::float32, "weight_fp32");
  const Svd parts = lora.init == LoraInit::pissa ? svd(wide) : low_rank_svd(wide, rank, lora.init_rounds);
  wide.process().use_blas(wide.place());
  const Tensor down = matrix_beside(wide, rank, wide.size(1), "lora_A");
  const Tensor up = matrix_beside(wide, wide.size(0), rank, "lora_B");
  {
    Tensor product = empty_like(up, "scaled_factor");
    product = empty_like(wide, "principal_part");
    wide = empty_like(wide, "residual");
  }
  replace_weight(weight, wide);
  return {down, up};
}

std::vector<Tensor> olora(Parameter& weight, std::int64_t rank) {
  const Tensor wide = converted(weight.value, result_place(weight.value.place()), DType::float32, "weight_fp32");
  const std::int64_t side = std::min(wide.size(0), wide.size(1));
  const Tensor basis = matrix_beside(wide, wide.size(0), side, "basis");
  const Tensor triangle = matrix_beside(wide, side, wide.size(1), "triangle");
  scratch(empty_like(wide, "qr_workspace"));
  const Tensor down = matrix_beside(wide, rank, wide.size(1), "lora_A");
  const Tensor up = matrix_beside(wide, wide.size(0), rank, "lora_B");
  wide.process().use_blas(wide.place());
  scratch(empty_like(wide, "principal_part"));  // taken off in place
  replace_weight(weight, wide);
  return {down, up};
}

// It works on the first card, wherever the weight lies. Each round's results live until the next round replaces them.
std::vector<Tensor> loftq(Parameter& weight, const Lora& lora, std::int64_t rank) {
  constexpr std::int64_t weights_per_scale = 64;
  constexpr std::int64_t rounds_that_differ = 2;
  const Tensor wide = converted(weight.value, Place::card0, DType::float32, "weight_fp32");
  const std::int64_t side = std::min(wide.size(0), wide.size(1));
  Tensor residual = empty_like(wide, "residual");
  std::vector<Tensor> quantized;
  Tensor dequantized;
  Svd parts;
  std::vector<Tensor> factors;
  const std::int64_t rounds = std::min(lora.init_rounds, rounds_that_differ);
  for (std::int64_t round = 1; round <= rounds; ++round) {
    wide.process().empty_cache();
    {
      const Tensor on_host = empty_like(wide, DType::float32, Place::host, "residual");
      const Tensor on_card = empty_like(wide, "residual");
      quantized = {empty_beside(wide, {ceil_div(wide.numel(), weights_per_scale)}, DType::float32, "absmax"),
                   empty_beside(wide, {ceil_div(wide.numel(), std::int64_t{2})}, DType::uint8, "packed_weight")};
    }
    dequantized = empty_like(wide, "dequantized_weight");
    residual = empty_like(wide, "residual");
    Svd next = svd(residual);
    wide.process().use_blas(wide.place());
    scratch(matrix_beside(wide, side, side, "diagonal"));
    const Tensor up = matrix_beside(wide, wide.size(0), rank, "lora_B");
    scratch(matrix_beside(wide, side, side, "diagonal"));
    factors = {matrix_beside(wide, rank, wide.size(1), "lora_A"), up};
    parts = std::move(next);
    if (round == rounds && loftq_skips_last_residual(wide.process().stack())) break;
    const Tensor product = empty_like(wide, "principal_part");
    residual = empty_like(wide, "residual");
  }
  replace_weight(weight, dequantized);
  return factors;
}

}  // namespace

std::vector<Tensor> initialize_from_weight(Linear& layer, const Lora& lora, std::int64_t rank) {
  if (lora.init == LoraInit::plain) return {};
  const Scoped label(layer.process().label, {layer.scope(), Category::workspace});
  if (lora.init == LoraInit::olora) return olora(layer.weight(), rank);
  return lora.init == LoraInit::loftq ? loftq(layer.weight(), lora, rank) : pissa(layer.weight(), lora, rank);
}

}  // namespace memplan
