#pragma once

#include <cstdint>
#include <string>

#include "families/config_reader.h"
#include "spec/architecture.h"

namespace memplan {

// Reads a vision_config, and adds `model.visual` as Qwen3-VL and its successors have it.
void add_qwen3_tower(const ConfigReader& vision, Architecture& model, const std::string& block_class,
                     std::int64_t deep_mergers);

}  // namespace memplan
