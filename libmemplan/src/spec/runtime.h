#pragma once

#include <optional>

#include "base/bytes.h"
#include "spec/hardware.h"
#include "spec/stack.h"

namespace memplan {

// What a process runs on: all that a tensor or a kernel may know of a job.
struct Runtime {
  Card card;
  Stack stack;
  std::optional<Bytes> cublas_workspace;
  bool cudnn_attention_deprioritized = false;
  bool caches_cublas_workspace = false;
};

}  // namespace memplan
