#pragma once

#include <optional>

#include "torch/process.h"

namespace memplan {

// `with torch.autocast(...)`; no dtype turns it off. Leaving the outermost one drops the cached casts of weights.
class [[nodiscard]] Autocast {
 public:
  Autocast(Process& process, std::optional<DType> dtype)
      : process_(process), outermost_(dtype && !process.autocast), mode_(process.autocast, dtype) {}
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() {
    if (outermost_) process_.autocast_cache.clear();
  }

 private:
  Process& process_;
  bool outermost_;
  Scoped<std::optional<DType>> mode_;
};

// What autocast hands to an op on its 16-bit list, and to one on its fp32 list. `None` passes through.
Tensor autocast_low(const Tensor& tensor);
Tensor autocast_fp32(const Tensor& tensor);

}  // namespace memplan
