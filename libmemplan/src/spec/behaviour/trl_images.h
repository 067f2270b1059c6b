#pragma once

#include "spec/stack.h"

// What TRL's trainers do with data that has images.
namespace memplan {

inline bool sft_collates_images(const Stack& stack) { return stack.trl >= Version{0, 22}; }  // and rejects packing
inline bool rejects_precomputing_on_images(const Stack& stack) { return stack.trl >= Version{1, 7}; }
inline bool sft_has_processor_pad(const Stack& stack) { return stack.trl >= Version{1, 20}; }
inline bool rejects_flash_on_two_way_images(const Stack& stack) { return stack.trl >= Version{1, 20}; }

}  // namespace memplan
