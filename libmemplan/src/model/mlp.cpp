#include "model/mlp.h"

#include "tensor/ops.h"

namespace memplan {

GatedMlp::GatedMlp(Module& parent, std::string name, const Architecture& a)
    : Module(parent, std::move(name), "MLP"),
      gate_(add_child<Linear>("gate_proj", a.hidden_size, a.intermediate_size, a.mlp_bias)),
      up_(add_child<Linear>("up_proj", a.hidden_size, a.intermediate_size, a.mlp_bias)),
      down_(add_child<Linear>("down_proj", a.intermediate_size, a.hidden_size, a.mlp_bias)) {}

Tensor GatedMlp::forward(const Inputs& inputs) {
  Tensor gated = activation_saving_input(gate_(inputs.hidden), "silu");
  gated = mul(gated, up_(inputs.hidden), "gated");
  return down_(gated);
}

}  // namespace memplan
