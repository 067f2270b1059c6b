#pragma once

#include <string>

#include "families/reading/config_reader.h"
#include "spec/architecture.h"

// Each reads a wrapper's config, and adds to its language model the towers, `vision` and the image path.
namespace memplan {

void add_qwen2_towers(const ConfigReader& config, Architecture& model);
void add_qwen2_5_towers(const ConfigReader& config, Architecture& model);
void add_qwen3_towers(const ConfigReader& config, Architecture& model, const std::string& block_class, bool deepstack);
void add_gemma3_towers(const ConfigReader& config, Architecture& model);
void add_gemma4_towers(const ConfigReader& config, Architecture& model);
void add_llava_towers(const ConfigReader& config, Architecture& model);
void add_mistral3_towers(const ConfigReader& config, Architecture& model);

}  // namespace memplan
