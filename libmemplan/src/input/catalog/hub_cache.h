#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "input/environment.h"

namespace memplan {

// "name" or "owner/name", in the characters that the hub allows.
bool is_hub_id(std::string_view name);

// Where huggingface_hub keeps its downloads, by the variables that it reads.
std::optional<std::filesystem::path> hub_cache_from_environment(const Environment& environment);

// The config.json of the main branch; or, if the model was only ever fetched by revision, of the latest download.
std::optional<std::filesystem::path> cached_config(const std::filesystem::path& cache, const std::string& id,
                                                   const Environment& environment);

}  // namespace memplan
