#pragma once

#include <initializer_list>
#include <vector>

#include "nn/linear.h"
#include "torch/autograd.h"

namespace memplan {

bool has_adapter(const Linear* layer);

// Linear layers with their adapters, several to an op. One object serves a model, and outlives its graphs.
class UnslothProjections {
 public:
  UnslothProjections(const Unsloth& unsloth, Activation activation) : unsloth_(unsloth), activation_(activation) {}

  // The result of each layer for the same input.
  std::vector<Tensor> project(const Tensor& x, std::initializer_list<Linear*> layers, bool compiled);
  // `down(activation(gate(x)) * up(x))`, which keeps only `x` and the two factors.
  Tensor gated_mlp(const Tensor& x, Linear& gate, Linear& up, Linear& down, bool compiled);

 private:
  struct Call;

  bool drops(const Linear& layer) const { return unsloth_.adapters_drop && has_adapter(&layer); }
  Tensor product(const Tensor& x, const Linear& layer, std::int64_t width, bool compiled);
  Tensor forward_product(Op& op, const Tensor& x, const Linear& layer, bool compiled);
  void give_input_gradient(Backward& pass, const Call& call, std::size_t layers, bool in_place) const;
  void mlp_backward(Backward& pass, Call& call);

  Unsloth unsloth_;
  Activation activation_;
  Tensor dequantizing_buffer_;  // grows to the largest weight, and stays
};

}  // namespace memplan
