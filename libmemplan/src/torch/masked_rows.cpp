#include "torch/masked_rows.h"

#include "torch/autograd.h"
#include "torch/ops.h"

namespace memplan {
namespace {

Tensor kernel_copy(const Tensor& neighbour, const Shape& shape, DType dtype, const char* what) {
  const auto category = categorized(neighbour.process(), Category::workspace);
  return empty_beside(neighbour, shape, dtype, what);
}

Tensor gradient_of_input(const Backward& pass, int input) {
  return empty_beside(pass.grad(), pass.input_shape(input), pass.grad().dtype(), "grad");
}

}  // namespace

Tensor select_masked_values(const Tensor& x, const Shape& rows) {
  Tensor mask = kernel_copy(x, x.shape(), DType::boolean, "mask");
  x.process().synchronize();
  const Tensor indices = kernel_copy(x, {rows.numel(), x.rank()}, DType::int64, "indices");
  mask = {};
  return empty_beside(x, rows, x.dtype(), "selected");
}

// The kernel spells the mask out for every value, and counts along it in 64 bits (ATen/native/cuda/IndexKernel.cpp).
Tensor scatter_masked_rows(const Tensor& x, const Tensor& rows) {
  Op op({"masked_scatter"}, x, rows);
  op.save(empty_beside(x, x.shape().without(-1), DType::boolean, "image_mask"));
  Tensor result = empty_beside(x, x.shape(), x.dtype(), "merged");
  {
    const Tensor counts = kernel_copy(x, x.shape(), DType::int64, "prefix_sums");
    scratch(kernel_copy(x, x.shape(), DType::boolean, "mask"));
  }
  return op.finish(std::move(result), [](Backward& pass) {
    if (pass.needs(0)) pass.give(0, gradient_of_input(pass, 0));
    if (pass.needs(1)) pass.give(1, select_masked_values(pass.grad(), pass.input_shape(1)));
  });
}

Tensor take_masked_rows(const Tensor& x, std::int64_t count) {
  x.process().synchronize();
  Op op({"index"}, x);
  op.save(empty_beside(x, x.shape().without(-1), DType::boolean, "mask"));
  return op.finish(empty_beside(x, {count, x.size(-1)}, x.dtype(), "index"),
                   [](Backward& pass) { pass.give(0, gradient_of_input(pass, 0)); });
}

Tensor put_masked_rows(const Tensor& x, const Tensor& rows) {
  Op op({"index_put_"}, x, rows);
  return op.finish(detach(x), [part = rows.shape()](Backward& pass) {
    if (pass.needs(0)) {
      const Tensor zeros = empty_beside(pass.grad(), part, pass.grad().dtype(), "grad");
      pass.give(0, gradient_of_input(pass, 0));
    }
    if (pass.needs(1)) pass.give(1, gradient_of_input(pass, 1));
  });
}

}  // namespace memplan
