#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/required.h"
#include "families/reading/config_reader.h"
#include "nn/blocks.h"
#include "spec/architecture.h"

namespace memplan {

using Quirks = std::vector<DatedQuirk>;
using Kernels = std::vector<KernelCoverage>;

// All that memplan knows of one `model_type`. A family that is Llama with other traits is a file in models/families/.
// Any other is a file in this folder, and a row in registry.cpp.
struct Family {
  Required<std::string> model_type;
  Required<std::string> layer_class;
  Required<std::function<Architecture(const ConfigReader&)>> read;
  Required<Blocks (*)()> blocks;
  Required<Version> first_transformers;  // `Version{}` if it is older than all that memplan knows, or its repositories
                                         // bring their own code
  Required<VersionRange> sdpa;
  Required<VersionRange> classifier;
  Required<Quirks> quirks;
  Required<Kernels> kernels;
};

// A wrapper keeps these of its language model.
inline constexpr const char* language_models_layers = "";
inline constexpr Blocks (*language_models_blocks)() = nullptr;

// From the release that brought `attn_implementation`.
inline constexpr VersionRange sdpa_from_the_start = since({4, 36});

// Reads `config` as the family `model_type`: how a wrapper reads its text_config.
Architecture read_family(const ConfigReader& config, std::string_view model_type);

}  // namespace memplan
