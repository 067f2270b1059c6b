#pragma once

#include "nn/linear.h"
#include "spec/job.h"

namespace memplan {

// PEFT's DoraLinearLayer: a trained magnitude for each output, over the norm of the adapted weight.
class Magnitude : public Module {
 public:
  Magnitude(Module& parent, Linear& down, Linear& up, Quantization base_format);

  // What to add to the layer's result. Without `base_result` it multiplies by the base weight once more.
  Tensor change(const Tensor& x, const Tensor& base_result);

 protected:
  Tensor forward(const Inputs& inputs) override;

 private:
  Tensor base_weight() const;
  Tensor identity(DType dtype) const;
  Tensor adapter_weight(const Tensor& eye) const;

  Linear& layer_;
  Linear& down_;
  Linear& up_;
};

}  // namespace memplan
