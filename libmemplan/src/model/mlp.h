#pragma once

#include "model/linear.h"

namespace memplan {

class GatedMlp : public Module {
 public:
  GatedMlp(Module& parent, std::string name, const Architecture& architecture);

 protected:
  Tensor forward(const Inputs& inputs) override;

 private:
  Linear& gate_;
  Linear& up_;
  Linear& down_;
};

}  // namespace memplan
