#pragma once

#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "nn/module.h"

namespace memplan {

struct Part;
class PartModule;

struct PartForward {
  std::function<Tensor(PartModule& self, const Inputs& inputs)> run;
};

// A tower's part in a job with images, where it is called.
class PartModule : public Module {
 public:
  PartModule(Module& parent, std::string name, const Part& part);

  Module& operator[](std::string_view child);
  using Module::parameter;
  bool checkpoints() const;
  bool embeds_input() const;

  std::vector<Tensor> other_outputs;  // of the last call, until its caller takes them
  bool output_requires_grad = false;  // `enable_input_require_grads`
  // Set by a kernel library, as an AttentionModule's is.
  void (*rotary_kernel)(Tensor& query, Tensor& key, const Tensor& cos, const Tensor& sin) = nullptr;

 protected:
  Tensor forward(const Inputs& inputs) override;

 private:
  const Part& part_;
};

Module& child_named(Module& parent, std::string_view name);
// `module.weight.dtype`
inline DType weight_dtype(const Module& module) { return module.own_parameters.front()->value.dtype(); }

// The container at a dotted path below `root`, made if it is not there yet.
Module& container_at(Module& root, std::string_view path);

// Builds those of the architecture's towers that come before, or after, the decoder, and adds them to `roots`.
void add_towers(Module& root, const Architecture& architecture, bool after_decoder, std::vector<Module*>& roots);

// All the parts at or below `root` that are called.
std::vector<PartModule*> called_parts(Module& root);

// How many of the checkpoint's parameters are in towers that this model leaves out.
std::int64_t count_skipped_values(const ModelSpec& spec);

}  // namespace memplan
