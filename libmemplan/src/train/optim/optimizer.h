#pragma once

#include <span>
#include <vector>

#include "model/module.h"

namespace memplan {

// One tensor that an optimizer updates: a parameter, or this rank's part of one or of many.
struct Trained {
  Shape shape;
  DType dtype;
  Place place;
  ScopeId scope;
  bool decays = true;         // Trainer puts biases and norms in a group of their own
  bool is_embedding = false;  // Trainer keeps an 8-bit optimizer's state of these in 32 bits
  bool distributed = false;   // a DTensor
};

Trained as_trained(const Parameter& parameter);

// An optimizer's state, made at its first step, and the temporaries of each step.
class OptimizerState {
 public:
  OptimizerState(Process& process, const Optimizer& settings) : process_(process), settings_(settings) {}

  void step(std::span<const Trained> tensors);
  const std::vector<Tensor>& tensors() const { return state_; }
  // The dtypes of the buffers, each as large as the tensor, that it keeps for one.
  std::vector<DType> moments_of(const Trained& tensor) const;

 private:
  void step_group(const std::vector<const Trained*>& group);
  void add_state(const Trained& tensor);
  Tensor like(const Trained& tensor, const char* what);

  Process& process_;
  Optimizer settings_;
  bool started_ = false;
  std::vector<Tensor> state_;
};

}  // namespace memplan
