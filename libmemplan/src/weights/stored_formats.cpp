#include "weights/stored_formats.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "torch/autograd.h"
#include "torch/ops.h"

namespace memplan {
namespace {

constexpr std::int64_t mxfp4_block = 32;

Shape fp8_scales_of(const Shape& shape, const Weights& weights) {
  return shape.with(-1, ceil_div(shape[-1], weights.group_size)).with(-2, ceil_div(shape[-2], weights.group_size));
}

// The products are those of GPTQModel's layers, with Triton's kernel for dequantizing.
class Packed : public Quantized {
 public:
  Packed(const Weights& settings, Parameter& weight, Place place)
      : process_(weight.owner->process()), settings_(settings), shape_(weight.shape), place_(place) {
    Tensor value = settings_.quantization == Quantization::fp8     ? load_fp8()
                   : settings_.quantization == Quantization::mxfp4 ? load_mxfp4()
                                                                   : load_integers();
    // Trainer stops at such experts. So that the walk can go on, they are read as if a kernel widened them for free.
    if (shape_.rank() > 2) {
      value = alias(value, shape_);
      value.impl()->dtype = settings_.dtype;
    }
    weight.assign(value);
  }

  // GPTQ's is a plain matmul in training, so autograd saves each dense weight for the backward pass.
  Tensor linear(const Tensor& x, const Parameter& /*weight*/, const Tensor& bias) override {
    if (settings_.quantization != Quantization::gptq) return product_saving_nothing(x, bias);
    Tensor dense = dequantized_weight();
    dense = to(dense, x.dtype());
    return to(memplan::linear(x, dense), x.dtype());
  }

  Tensor dequantized_weight() const override {
    const auto category = categorized(process_, Category::workspace);
    return empty(process_, shape_, kernel_dtype(), place_, "dequantized_weight");
  }

 private:
  DType kernel_dtype() const {
    return settings_.quantization == Quantization::awq || !is_half(settings_.dtype) ? DType::float16 : settings_.dtype;
  }

  Tensor stored(const Shape& shape, DType dtype, const char* what) const {
    return empty(process_, shape, dtype, place_, what);
  }

  Tensor load_integers() {
    const std::int64_t outputs = shape_[0];
    const std::int64_t inputs = shape_[1];
    const std::int64_t groups = settings_.group_size < 0 ? 1 : ceil_div(inputs, settings_.group_size);
    if (settings_.quantization == Quantization::gptq) scales_.push_back(stored({inputs}, DType::int32, "g_idx"));
    Tensor packed = stored({ceil_div(inputs * settings_.bits, 32), outputs}, DType::int32, "qweight");
    scales_.push_back(stored({groups, ceil_div(outputs * settings_.bits, 32)}, DType::int32, "qzeros"));
    scales_.push_back(stored({groups, outputs}, DType::float16, "scales"));
    return packed;
  }

  Tensor load_fp8() {
    Tensor packed = stored(shape_, DType::float8, "weight");
    scales_.push_back(stored(fp8_scales_of(shape_, settings_), DType::float32, "weight_scale_inv"));
    return packed;
  }

  Tensor load_mxfp4() {
    Tensor packed = stored({shape_.numel() / 2}, DType::uint8, "blocks");
    scales_.push_back(stored({shape_.numel() / mxfp4_block}, DType::uint8, "scales"));
    return packed;
  }

  Tensor product_saving_nothing(const Tensor& x, const Tensor& bias) {
    const Tensor input = to(x, kernel_dtype());
    Op op({"packed_linear"}, input);
    Tensor product;
    {
      const auto grad_mode = no_grad(process_);
      product = memplan::linear(input, dequantized_weight());
      if (bias) product = add(product, bias, "output");
    }
    product = op.finish(std::move(product), [this](Backward& pass) {
      Tensor dense = dequantized_weight();
      dense = to(dense, pass.grad().dtype());
      pass.give(0, matmul(pass.grad(), dense, "grad"));
    });
    return x.dtype() == kernel_dtype() ? product : to(product, x.dtype());
  }

  Process& process_;
  const Weights& settings_;
  Shape shape_;
  Place place_;
  std::vector<Tensor> scales_;
};

// Fp8Dequantize
Tensor dequantize_fp8(const Tensor& stored, DType dtype, const char* name) {
  const Tensor widened = empty_like(stored, DType::float32, "weight_fp32");
  const Tensor scaled = empty_like(widened, dtype == DType::float32 ? name : "weight_fp32");
  return dtype == DType::float32 ? scaled : empty_like(scaled, dtype, name);
}

// convert_moe_packed_tensors: each half of a byte indexes a table, and the result is transposed.
Tensor dequantize_mxfp4(const Tensor& blocks, const Shape& shape, DType dtype, const char* name) {
  constexpr std::int64_t most_bytes_at_once = 32 * MiB * mxfp4_block / 2;
  const Tensor exponents = empty_beside(blocks, {shape.numel() / mxfp4_block}, DType::int32, "exponents");
  const Tensor values = empty_beside(blocks, shape, DType::bfloat16, "dequantized_weight");
  {
    const Tensor indices =
        empty_beside(blocks, {std::min(blocks.numel(), most_bytes_at_once)}, DType::int32, "indices");
    const Tensor long_indices = empty_like(indices, DType::int64, "indices");
    scratch(empty_like(indices, DType::bfloat16, "dequantized_weight"));
  }
  return to(empty_like(values, name), dtype);
}

}  // namespace

void load_packed(const Weights& settings, Parameter& weight, Place place) {
  weight.quantized = std::make_shared<Packed>(settings, weight, place);
}

Tensor read_dequantized(const Job& job, const Parameter& weight, const Shape& shape, Place place) {
  Process& process = weight.owner->process();
  const Weights& settings = job.weights;
  const Place source = is_card(place) ? place : Place::mapped;
  if (settings.dequantized_from == Quantization::fp8) {
    return dequantize_fp8(empty(process, shape, DType::float8, source, "stored_weight"), settings.dtype, weight.name);
  }
  const Tensor blocks = empty(process, {shape.numel() / 2}, DType::uint8, source, "stored_weight");
  return dequantize_mxfp4(blocks, shape, settings.dtype, weight.name);
}

}  // namespace memplan
