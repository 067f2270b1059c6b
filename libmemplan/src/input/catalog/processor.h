#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "base/value.h"
#include "input/environment.h"

namespace memplan {

// Where a model's image processor is described. It is read only for a job that has images.
struct ProcessorSource {
  Value config{};                      // a profile's, or null
  std::filesystem::path place{};       // that profile, or the folder of a config.json
  std::optional<Environment> reach{};  // for that folder
};

// What a processor's config says of the size of its output.
struct ProcessorConfig {
  std::string source;  // empty if there is none
  std::optional<std::int64_t> min_pixels;
  std::optional<std::int64_t> max_pixels;
  std::optional<std::int64_t> shortest_edge;
  std::optional<std::int64_t> longest_edge;
  std::optional<std::int64_t> max_soft_tokens;
};

// Throws InputError, or Unsupported for a processor that crops or does not resize.
ProcessorConfig read_processor(const ProcessorSource& source);

}  // namespace memplan
