#pragma once

#include <string>

#include "nn/module.h"

namespace memplan {

// The family's attention and MLP, each on a branch beside the residual.
class DecoderLayer : public Module {
 public:
  DecoderLayer(Module& parent, std::string name, const Architecture& architecture, int layer);

 protected:
  Tensor forward(const Inputs& inputs) override;

 private:
  // A branch's norms. Either may be null.
  struct Norms {
    Module* before = nullptr;
    Module* after = nullptr;
  };
  Tensor join(const Tensor& residual, Tensor branch, const Norms& norms, const char* what) const;

  const Architecture& architecture_;
  Module& attention_;
  Module& mlp_;
  Norms attention_norms_;
  Norms mlp_norms_;
};

}  // namespace memplan
