#pragma once

#include <string_view>

namespace memplan {

// PYTORCH_CUDA_ALLOC_CONF.
struct AllocatorOptions {
  bool expandable_segments = false;
};

// Throws InputError for text that PyTorch would reject, and Unsupported for an option that is not modelled.
AllocatorOptions parse_allocator_options(std::string_view text);

}  // namespace memplan
