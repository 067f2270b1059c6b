#pragma once

#include <cstdint>
#include <string>

#include "nn/module.h"

namespace memplan {

class Norm : public Module {
 public:
  Norm(Module& parent, std::string name, std::int64_t width, NormKind kind);
  // The family's norm of hidden states.
  Norm(Module& parent, std::string name, const Architecture& architecture)
      : Norm(parent, std::move(name), architecture.hidden_size, architecture.norm) {}

  Tensor (*kernel)(const Tensor& x, const Tensor& weight) = nullptr;  // set by a kernel library
  Tensor (*layer_kernel)(const Tensor& x, const Tensor& weight, const Tensor& bias) = nullptr;  // the same

 protected:
  Tensor forward(const Inputs& inputs) override;

 private:
  NormKind norm_kind_;
};

// `rms(x.float()).type_as(x)`
Tensor unweighted_rms_norm(const Tensor& x);

}  // namespace memplan
