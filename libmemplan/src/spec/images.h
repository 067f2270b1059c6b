#pragma once

#include <cstdint>

namespace memplan {

// How a processor resizes an image.
enum class ImageResizing : std::uint8_t {
  within_pixels,  // Qwen: each side to whole merged patches, and the area between two bounds
  to_square,      // Gemma 3, LLaVA
  longest_edge,   // Mistral 3
  patch_budget,   // Gemma 4
};

// What a model's config says of the images that its tower takes.
struct Vision {
  ImageResizing resizing{};
  std::int64_t patch = 0;   // a side, in pixels
  std::int64_t merge = 1;   // so many patches along each side make one token
  std::int64_t frames = 1;  // copies of an image in a patch
  std::int64_t side = 0;    // of the square, or the longest edge
  std::int64_t tokens = 0;  // of an image, where the config fixes them
};

// The images of a row, as the processor hands them to the model.
struct Images {
  std::int64_t per_row = 0;
  std::int64_t height = 0;  // in pixels
  std::int64_t width = 0;
  std::int64_t patches = 0;       // of one image, with any padding
  std::int64_t tokens = 0;        // of one image's features in the row
  std::int64_t given_height = 0;  // before resizing
  std::int64_t given_width = 0;
};

}  // namespace memplan
