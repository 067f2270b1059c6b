#pragma once

#include "base/bytes.h"
#include "spec/hardware.h"
#include "spec/stack.h"

namespace memplan {

inline Bytes cublas_workspace_bytes(const Stack& stack, const Card& card) {
  if (card.rocm) return 128 * MiB;
  const int major = card.compute_capability / 10;
  const bool large = major == 9 || (major > 9 && stack.torch >= Version{2, 12});
  return large ? 32 * MiB : 8 * MiB + 128 * KiB;
}

inline bool cublas_workspace_lasts_one_op(const Stack& stack, const Card& card) {
  return stack.torch >= Version{2, 15} && !card.rocm;
}

inline Bytes cublaslt_workspace_bytes(const Card& card) { return card.rocm ? 76 * MiB : 1 * MiB; }

inline bool rms_norm_is_fused(const Stack& stack) { return stack.torch >= Version{2, 9}; }
inline bool mean_expands_its_gradient(const Stack& stack) { return stack.torch >= Version{2, 16}; }

// AdamW and Adagrad work on lists of temporaries in place only from 2.1.
inline bool foreach_steps_copy_once_more(const Stack& stack) { return stack.torch < Version{2, 1}; }

}  // namespace memplan
