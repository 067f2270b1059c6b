#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "families/learned/model.h"
#include "nn/module.h"

namespace memplan::learned {

using Variables = std::map<std::string_view, Tensor>;

// What all the calls of one forward pass share. A checkpoint keeps it for its recomputation.
struct Pass {
  Scope scope;
  Variables shared;  // what modules put into a dict that they were given
  double elements = 0;
  std::size_t steps = 0;

  // Only until the decoder returns.
  const TokenBatch* batch = nullptr;
  const Module* embedding = nullptr;
  std::vector<Tensor> router_logits;
};

// What goes with a call beside its tensors.
struct Call : CallContext {
  std::shared_ptr<Pass> pass;
  std::string_view takes;
  // The names of what the callee returns, and all of it but the first, which goes through its wrappers.
  std::vector<std::pair<std::string_view, Tensor>> results;
  bool returned = false;  // so a recomputation's results are dropped
};

// The side of a module that runs its profile's ops.
class Traced {
 public:
  Traced(Module& module, const Model& model, const Pattern& pattern, const Form& form, std::int64_t layer)
      : module(module), model(model), pattern(pattern), form(form), layer(layer), buffers_(form.buffers.size()) {}
  Traced(const Traced&) = delete;
  Traced& operator=(const Traced&) = delete;
  virtual ~Traced() = default;

  // Its forward pass. `inputs.context` is a `Call`.
  Tensor run(const Inputs& inputs);
  // The whole model's ops after its decoder. They fill in the logits, and the loss if there are labels.
  std::pair<Tensor, Tensor> run_head(const std::shared_ptr<Pass>& pass, const Tensor& hidden, const TokenBatch& batch);

  // A parameter or a buffer, where `neighbour` is.
  Tensor weight_named(std::string_view name, const Tensor& neighbour);
  // The product or the look-up of a subclass of `Linear` or `Embedding`.
  virtual Tensor own_layer(const Tensor& /*x*/) { broken("this module is no layer"); }

  Module& module;
  const Model& model;
  const Pattern& pattern;
  const Form& form;
  const std::int64_t layer;

 protected:
  virtual Tensor parameter_value(std::size_t index) const { return module.own_parameters[index]->value; }

 private:
  std::vector<Tensor> buffers_;  // each is put on the card when it is first read
};

// The module at a dotted path, in which `*` stands for `layer`. Null if there is none.
Module* module_at(Module& start, std::string_view path, std::int64_t layer = -1);

}  // namespace memplan::learned
