#pragma once

#include <vector>

#include "nn/module.h"

namespace memplan {

// Linear attention, as it runs without the flash-linear-attention and causal-conv1d packages.
class GatedDeltaNet : public Module {
 public:
  GatedDeltaNet(Module& parent, const Architecture& architecture);

 protected:
  Tensor forward(const Inputs& inputs) override;

 private:
  struct Projections {
    Tensor mixed;  // queries, keys and values: [batch, tokens, channels]
    Tensor gate;   // [batch, tokens, heads, value size]
    Tensor beta;   // this and the next: [batch, tokens, heads]
    Tensor decay;
    std::vector<Tensor> unmixed{};
    std::vector<Tensor> held{};  // what Python's variables keep until the end
  };
  Projections project_jointly(const Tensor& x) const;
  Projections project_apart(const Tensor& x) const;

  const LinearAttention& sizes_;
  Module& filter_;
  std::vector<Module*> projections_;
  Module* norm_;
  Module* output_;
};

}  // namespace memplan
