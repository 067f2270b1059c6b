#include "model/norm.h"

#include "tensor/ops.h"

namespace memplan {

RmsNorm::RmsNorm(Module& parent, std::string name, std::int64_t width)
    : Module(parent, std::move(name), "RMSNorm", ModuleKind::norm) {
  add_parameter("weight", {width});
}

Tensor RmsNorm::forward(const Inputs& inputs) {
  Tensor hidden = to(inputs.hidden, DType::float32);
  const Tensor variance = mean(pow(hidden), -1);
  Tensor inverse = rsqrt(shift(variance));
  hidden = mul(hidden, inverse, "normalized");
  inverse = {};
  return mul(parameter(0), to(hidden, inputs.hidden.dtype()), "output");
}

}  // namespace memplan
