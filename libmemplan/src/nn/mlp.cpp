#include "nn/mlp.h"

#include "nn/activation.h"
#include "torch/ops.h"

namespace memplan {

GatedMlp::GatedMlp(Module& parent, std::string name, const Architecture& a, int /*layer*/)
    : GatedMlp(parent, std::move(name), a, Width{a.intermediate_size}) {}

GatedMlp::GatedMlp(Module& parent, std::string name, const Architecture& a, Width width)
    : Module(parent, std::move(name), "MLP"),
      activation_(a.activation),
      gate_(add_child<Linear>("gate_proj", a.hidden_size, width.intermediate, a.mlp_bias)),
      up_(add_child<Linear>("up_proj", a.hidden_size, width.intermediate, a.mlp_bias)),
      down_(add_child<Linear>("down_proj", width.intermediate, a.hidden_size, a.mlp_bias)) {}

Tensor gated_product(GateKernel kernel, Activation activation, Linear& gate, Linear& up, const Tensor& x) {
  const Tensor gating = kernel != nullptr ? gate(x) : activate(activation, gate(x));
  return kernel != nullptr ? kernel(gating, up(x)) : mul(gating, up(x), "gated");
}

Tensor GatedMlp::forward(const Inputs& inputs) {
  return down_(gated_product(gate_kernel, activation_, gate_, up_, inputs.hidden));
}

PlainMlp::PlainMlp(Module& parent, std::string name, const Architecture& a, const Layout& layout)
    : Module(parent, std::move(name), "MLP"),
      activation_(a.activation),
      dropout_(layout.dropout),
      up_(add_child<Linear>(layout.up, a.hidden_size, a.intermediate_size, a.mlp_bias)),
      down_(add_child<Linear>(layout.down, a.intermediate_size, a.hidden_size, a.mlp_bias)) {}

Tensor PlainMlp::forward(const Inputs& inputs) {
  Tensor hidden = up_(inputs.hidden);
  hidden = activate(activation_, hidden);
  hidden = down_(hidden);
  return dropout(hidden, dropout_);
}

}  // namespace memplan
