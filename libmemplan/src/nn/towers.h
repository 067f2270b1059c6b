#pragma once

#include <string_view>

#include "nn/module.h"

namespace memplan {

// The container at a dotted path below `root`, made if it is not there yet.
Module& container_at(Module& root, std::string_view path);

// Builds those of the architecture's towers that come before, or after, the decoder.
void add_towers(Module& root, const Architecture& architecture, bool after_decoder);

// How many of the checkpoint's parameters are in towers that this model leaves out.
std::int64_t count_skipped_values(const ModelSpec& spec);

}  // namespace memplan
