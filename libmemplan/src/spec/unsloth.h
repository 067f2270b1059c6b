#pragma once

#include "base/version.h"

namespace memplan {

// The release that was read and measured. It changes its kernels from month to month.
inline constexpr Version unsloth_release{2026, 10};
inline constexpr Version unsloth_oldest_transformers{4, 52, 4};
inline constexpr Version unsloth_newest_transformers{5, 17};

// How Unsloth runs a model.
struct Unsloth {
  bool handwritten = false;  // by its own forward pass for the family, and not by transformers' code, compiled
  bool offloads_inputs = false;
  bool adapters_drop = false;   // `lora_dropout` is above 0
  bool flex_attention = false;  // which needs no mask
  bool makes_logits = false;    // its fused loss does not reach this family
};

}  // namespace memplan
