#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace memplan {

enum class OptimizerKind : std::uint8_t {
  adamw,
  sgd,
  adafactor,
  lion,
  rmsprop,
  adagrad,
  schedule_free_adamw,  // and RAdam, which allocates alike
  schedule_free_sgd,
  muon,
  adam_mini,
  galore,
  apollo,
};

enum class OptimizerImplementation : std::uint8_t {
  one_by_one,
  foreach,
  fused,
  bitsandbytes,
  compiled,  // one tensor at a time, by torch.compile: torchao's AdamW, and Axolotl's Muon in one process
  batched,   // Axolotl's Muon among ranks, each of which takes one matrix of a batch
};

// GaLore and APOLLO keep their moments for a projection of some gradients.
struct Projection {
  std::int64_t rank = 0;
  std::vector<std::string> targets;  // parts of the linear layers' paths; empty: all but the head
  bool layerwise = false;            // each parameter is stepped as soon as its gradient is complete
};

struct Optimizer {
  OptimizerKind kind = OptimizerKind::adamw;
  OptimizerImplementation implementation = OptimizerImplementation::fused;
  int state_bits = 32;  // fewer for bitsandbytes and torchao
  bool paged = false;
  bool clips_gradients = true;
  bool decays_weights = false;
  int ranks = 1;  // that share a batched step
  Projection projection{};
};

// Whether torch's or transformers' own code, or bitsandbytes', takes the step.
inline bool is_built_in(const Optimizer& optimizer) {
  return optimizer.kind <= OptimizerKind::adagrad && optimizer.implementation <= OptimizerImplementation::bitsandbytes;
}

}  // namespace memplan
