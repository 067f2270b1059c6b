#pragma once

#include <cstdint>
#include <string_view>

#include "families/reading/config_reader.h"
#include "families/reading/tower.h"

// Multimodal wrappers, and the vision encoders that several of them share.
namespace memplan {

// A language model as `model.language_model` of a wrapper, for which PEFT knows no targets.
Architecture as_wrapped(Architecture text);

// Each reads a vision_config, adds `model.vision_tower`, and returns its width.
std::int64_t add_siglip_tower(const ConfigReader& vision, Architecture& model);
std::int64_t add_clip_tower(const ConfigReader& vision, Architecture& model);

// For the towers of Qwen's models.
Vision read_qwen_vision(const ConfigReader& vision, std::int64_t default_patch);

// The values in one patch of one frame.
std::int64_t read_patch_values(const ConfigReader& vision, std::string_view channels_key, std::int64_t patch_size);

}  // namespace memplan
