#pragma once

#include <optional>
#include <string_view>

#include "nn/linear.h"
#include "torch/autograd.h"

namespace memplan {

// A linear layer with LoRA as Axolotl's kernels see it: they read its tensors, and call none of its modules. The
// functions that take tensors take them as [tokens, features], with gradients off.
class AdaptedLayer {
 public:
  // Nothing if `parent` has no such layer, or it has no adapter.
  static std::optional<AdaptedLayer> find(const Module& parent, std::string_view name);

  Linear& module() const { return *layer_; }
  bool is_enabled() const { return layer_->adapter->is_enabled(); }
  bool is_decomposed() const { return magnitude_ != nullptr && is_enabled(); }
  // `None` if the adapter has no dropout.
  Tensor dropped(const Tensor& x) const;

  // An op takes `inputs` of them for each layer, and saves as many: the two factors, and DoRA's one.
  static constexpr int inputs = 3;
  void add_inputs(std::vector<Tensor>& all) const;
  void save(Op& op, DType dtype, const Tensor& unscaled) const;

  struct Result {
    Tensor output;
    Tensor unscaled;  // DoRA's: before the magnitudes
    Tensor base;      // these two last until the kernel returns
    Tensor change;
  };
  Result forward(const Tensor& x, const Tensor& dropped) const;

  // The weight, dequantized anew.
  Tensor dense() const;
  // The gradient of the base layer's result, from that of the output. This layer's saved tensors start at `saved`.
  Tensor unscaled_gradient(const Backward& pass, int saved, const Tensor& grad) const;
  // Gives the gradients of the inputs from `input` on. Returns that of the low-rank product.
  Tensor give_gradients(Backward& pass, int input, const Tensor& x, const Tensor& grad) const;

 private:
  AdaptedLayer(Linear& layer, Module& down, Module& up)
      : layer_(&layer), down_(&down), up_(&up), magnitude_(layer.child("lora_magnitude_vector")) {}

  Tensor base_product(const Tensor& x) const;

  Linear* layer_;
  Module* down_;
  Module* up_;
  Module* magnitude_;  // may be null
};

}  // namespace memplan
