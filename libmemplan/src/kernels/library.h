#pragma once

#include <span>
#include <string_view>

#include "nn/gated.h"
#include "spec/architecture.h"
#include "spec/kernel_choice.h"

namespace memplan {

class CausalLm;

// Kernels that take the place of PyTorch's ops in a model that is already built. A library is a folder here, and a row
// in registry.cpp. It sets each kernel that `covers` can say yes to.
struct KernelLibrary {
  std::string_view name;      // its key under a family's `kernels`
  std::string_view setting;   // the switch that turns it on
  bool known_to_trl = false;  // if not, its fused loss is refused under TRL's trainers, which compute their own
  bool (*covers)(const Architecture& model, KernelPart part) = nullptr;

  Tensor (*norm)(const Tensor& x, const Tensor& weight) = nullptr;
  Tensor (*norm_that_copies)(const Tensor& x, const Tensor& weight) = nullptr;
  Tensor (*layer_norm)(const Tensor& x, const Tensor& weight, const Tensor& bias) = nullptr;  // in vision towers
  GateKernel gate = nullptr;
  Tensor (*experts)(const Tensor& x, const Tensor& gate_up, const Tensor& down, const Tensor& weights) = nullptr;
  void (*rotary)(Tensor& query, Tensor& key, const Tensor& cos, const Tensor& sin) = nullptr;
  Tensor (*cross_entropy)(const Tensor& logits) = nullptr;
  Tensor (*linear_cross_entropy)(const Tensor& hidden, const Tensor& weight) = nullptr;
  bool fuses_loss_in_evaluation = false;  // unasked

  // For what no part above describes, such as a module's whole forward pass. It runs once the adapters are on.
  void (*patch)(CausalLm& model, const KernelChoice& choice) = nullptr;
};

std::span<const KernelLibrary> kernel_libraries();
// Null if there is none of that name.
const KernelLibrary* kernel_library(std::string_view name);

}  // namespace memplan
