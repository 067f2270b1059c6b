#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "input/environment.h"

namespace memplan {

// "name" or "owner/name", in the characters that the hub allows.
bool is_hub_id(std::string_view name);

// Where huggingface_hub keeps its downloads, by the variables that it reads. A job's own come before those that it
// inherits.
std::optional<std::filesystem::path> hub_cache_from_environment(const Environment& environment,
                                                                const std::map<std::string, std::string>& of_job = {});

// The config.json of a branch, a tag or a commit.
std::optional<std::filesystem::path> cached_revision(const std::filesystem::path& cache, const std::string& id,
                                                     const std::string& revision, const Environment& environment);

// The config.json of the main branch; or, if the model was only ever fetched by revision, of the latest download.
std::optional<std::filesystem::path> cached_config(const std::filesystem::path& cache, const std::string& id,
                                                   const Environment& environment);

}  // namespace memplan
