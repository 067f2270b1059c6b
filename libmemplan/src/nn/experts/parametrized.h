#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "nn/module.h"

namespace memplan {

// Stands between a module and one of its parameters for the length of a call: LoRA on a parameter.
class ParameterAdapter {
 public:
  virtual ~ParameterAdapter() = default;
  virtual void enter() = 0;
  virtual Tensor read() = 0;
  virtual void leave() = 0;
};

// A module whose weights are plain parameters, and not linear layers. bitsandbytes passes them by.
class Parametrized : public Module {
 public:
  using Module::Module;

  void adapt(std::size_t parameter, std::unique_ptr<ParameterAdapter> adapter);
  // How many linear layers a checkpoint may hold for each expert's share of this parameter; 0 if it is stored whole.
  virtual int stored_parts(const Parameter& /*parameter*/) const { return 0; }

  // The parameter without its adapter. One that is dequantized stays so until the call ends.
  Tensor unadapted(const Parameter& parameter) const;

  bool adapters_enabled = true;

 protected:
  Tensor forward(const Inputs& inputs) override;
  virtual Tensor compute(const Tensor& x) = 0;
  // The parameter, as its adapter makes it.
  Tensor weight(std::size_t index) const;

 private:
  std::vector<std::unique_ptr<ParameterAdapter>> adapters_;  // by parameter; may be null
  mutable std::vector<std::pair<const Parameter*, Tensor>> unpacked_;
};

}  // namespace memplan
