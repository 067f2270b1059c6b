#include "nn/activation.h"

#include "torch/autograd.h"
#include "torch/ops.h"

namespace memplan {
namespace {

// 0.5 * x * (1 + tanh(c * (x + k * x ** 3)))
Tensor new_gelu(const Tensor& x) {
  const Tensor half = scale(x, "gelu");
  Tensor inner = pow(x);
  inner = scale(inner, "gelu");
  inner = add(x, inner, "gelu");
  inner = scale(inner, "gelu");
  inner = tanh(inner);
  inner = shift(inner, "gelu");
  return mul(half, inner, "gelu");
}

// 0.5 * x * (1 + tanh(x * c * (1 + k * x * x)))
Tensor fast_gelu(const Tensor& x) {
  const Tensor half = scale(x, "gelu");
  Tensor inner = scale(x, "gelu");
  Tensor square = scale(x, "gelu");
  square = mul(square, x, "gelu");
  square = shift(square, "gelu");
  inner = mul(inner, square, "gelu");
  square = {};
  inner = tanh(inner);
  inner = shift(inner, "gelu");
  return mul(half, inner, "gelu");
}

Tensor erf(const Tensor& x) {
  Op op({"erf"}, x);
  op.save(x);
  return op.finish(empty_like(x, "erf"), [](Backward& pass) {
    // c * exp(-x ** 2) * grad is one C++ expression, so its temporaries live together.
    const Tensor square = empty_like(pass.grad(), "grad");
    const Tensor negated = empty_like(square, "grad");
    const Tensor bell = empty_like(square, "grad");
    const Tensor slope = empty_like(square, "grad");
    pass.give(0, empty_like(slope, "grad"));
  });
}

// x * 0.5 * (1 + erf(x / sqrt(2)))
Tensor erf_gelu(const Tensor& x) {
  const Tensor half = scale(x, "gelu");
  Tensor inner = scale(x, "gelu");
  inner = erf(inner);
  inner = shift(inner, "gelu");
  return mul(half, inner, "gelu");
}

// x * sigmoid(c * x)
Tensor sigmoid_gelu(const Tensor& x) {
  const Tensor gate = sigmoid(scale(x, "gelu"));
  return mul(x, gate, "gelu");
}

}  // namespace

Tensor activate(Activation activation, const Tensor& x) {
  switch (activation) {
    // A report names a tensor for the kernel that allocates as its own does.
    case Activation::silu: return activation_saving_input({"silu"}, x, "silu");
    case Activation::mish: return activation_saving_input({"mish"}, x, "silu");
    case Activation::hardswish: return activation_saving_input({"hardswish"}, x, "silu");
    case Activation::leaky_relu: return activation_saving_input({"leaky_relu"}, x, "silu");
    case Activation::relu6: return activation_saving_input({"relu6"}, x, "silu");
    case Activation::gelu: return activation_saving_input({"gelu"}, x, "gelu");
    case Activation::gelu_tanh: return activation_saving_input({"gelu_tanh"}, x, "gelu");
    case Activation::relu: return relu(x);
    case Activation::tanh: return tanh(x, "relu");
    case Activation::sigmoid: return sigmoid(x, "relu");
    case Activation::relu_squared: return pow(relu(x));
    case Activation::gelu_new: return new_gelu(x);
    case Activation::gelu_fast: return fast_gelu(x);
    case Activation::gelu_erf: return erf_gelu(x);
    case Activation::quick_gelu: return sigmoid_gelu(x);
    case Activation::identity: break;
  }
  return x;
}

void softcap(Tensor& x, const char* what) {
  x = scale(x, what);
  x = tanh(x, what);
  x = scale(x, what);
}

}  // namespace memplan
