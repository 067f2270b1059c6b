#pragma once

#include "model/module.h"

namespace memplan {

class RmsNorm : public Module {
 public:
  RmsNorm(Module& parent, std::string name, std::int64_t width);

 protected:
  Tensor forward(const Inputs& inputs) override;
};

}  // namespace memplan
