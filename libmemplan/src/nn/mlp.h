#pragma once

#include "nn/gated.h"
#include "nn/linear.h"

namespace memplan {

// `activation(gate(x)) * up(x)`, by `kernel` if there is one.
Tensor gated_product(GateKernel kernel, Activation activation, Linear& gate, Linear& up, const Tensor& x);

class GatedMlp : public Module, public Gated {
 public:
  GatedMlp(Module& parent, std::string name, const Architecture& architecture, int layer);
  // With another width than the config's `intermediate_size`.
  struct Width {
    std::int64_t intermediate;
  };
  GatedMlp(Module& parent, std::string name, const Architecture& architecture, Width width);

 protected:
  Tensor forward(const Inputs& inputs) override;

 private:
  Activation activation_;
  Linear& gate_;
  Linear& up_;
  Linear& down_;
};

// Two linear layers with an activation between them.
class PlainMlp : public Module {
 public:
  struct Layout {
    const char* up;
    const char* down;
    double dropout = 0;
  };
  PlainMlp(Module& parent, std::string name, const Architecture& architecture, const Layout& layout);

 protected:
  Tensor forward(const Inputs& inputs) override;

 private:
  Activation activation_;
  double dropout_;
  Linear& up_;
  Linear& down_;
};

}  // namespace memplan
