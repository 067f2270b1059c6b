#pragma once

#include <cstdint>
#include <optional>

#include "spec/images.h"

namespace memplan {

// All that happens to an image's size on its way to the model.
struct Resizer {
  Vision vision;                // with the processor's own `side` and `tokens`
  std::int64_t min_pixels = 0;  // for `within_pixels`
  std::int64_t max_pixels = 0;
  std::int64_t min_before = 0;  // bounds on the area before the processor sees it; 0 for none
  std::int64_t max_before = 0;
};

// One image. The sizes are those of transformers' processors, to the pixel.
Images resized(const Resizer& resizer, std::int64_t height, std::int64_t width);

// What an image takes of a row: its features, and Mistral's mark at the end of each line of them.
std::int64_t tokens_in_row(const Vision& vision, const Images& image);

// The image that makes the most tokens, up to `room` in a row. Nothing if none is so small.
std::optional<Images> largest_image(const Resizer& resizer, std::int64_t room);

}  // namespace memplan
