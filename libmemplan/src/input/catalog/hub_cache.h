#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace memplan {

// "name" or "owner/name", in the characters that the hub allows.
bool is_hub_id(std::string_view name);

// Where huggingface_hub keeps its downloads, by the variables that it reads.
std::optional<std::filesystem::path> hub_cache_from_environment();

// The config.json of the main branch; or, if the model was only ever fetched by revision, of the latest download.
std::optional<std::filesystem::path> cached_config(const std::filesystem::path& cache, const std::string& id);

// The path with a leading "~" replaced by the user's home.
std::filesystem::path expand_home(std::string_view path);

}  // namespace memplan
