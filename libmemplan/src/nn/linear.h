#pragma once

#include <functional>
#include <memory>

#include "nn/module.h"

namespace memplan {

class Linear;

// Takes over a linear layer's forward pass: LoRA.
class Adapter {
 public:
  virtual ~Adapter() = default;
  virtual Tensor forward(Linear& layer, const Tensor& x) = 0;
  // For kernels that read its factors themselves.
  virtual bool is_enabled() const = 0;
  virtual double dropout_rate() const = 0;
};

// Adds to what an embedding has looked up: LoRA.
class EmbeddingAdapter {
 public:
  virtual ~EmbeddingAdapter() = default;
  virtual Tensor adapt(const Tensor& ids, Tensor result) = 0;

  bool enabled = true;
};

class Linear : public Module {
 public:
  Linear(Module& parent, std::string name, std::int64_t in, std::int64_t out, bool bias = false);

  Parameter& weight() const { return *own_parameters[0]; }
  Tensor bias() const { return own_parameters.size() > 1 ? parameter(1) : Tensor(); }
  std::int64_t in_features() const { return weight().shape[1]; }
  std::int64_t out_features() const { return weight().shape[0]; }
  // The layer without its adapter.
  Tensor base_forward(const Tensor& x);
  Tensor product(const Tensor& x);

  std::unique_ptr<Adapter> adapter;
  bool subclassed = false;  // FalconLinear: `x @ weight.T`, so autocast keeps no cast of the weight
  // What `base_forward` runs in place of `product`: ZeRO-3's hooks and its own product, or tensor parallelism's.
  std::function<Tensor(const Tensor&)> replacement;
  const char* output_name = "output";

 protected:
  Tensor forward(const Inputs& inputs) override;
};

class Embedding : public Module {
 public:
  Embedding(Module& parent, std::string name, std::int64_t count, std::int64_t width);

  Parameter& weight() const { return *own_parameters[0]; }

  std::unique_ptr<EmbeddingAdapter> adapter;
  // What runs in place of the look-up, if the table is split among ranks.
  std::function<Tensor(const Tensor& ids)> replacement;
  bool scaled = false;
  bool output_requires_grad = false;  // `enable_input_require_grads`

 protected:
  Tensor forward(const Inputs& inputs) override;
};

}  // namespace memplan
