#include "input/catalog/hub_cache.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"

namespace memplan {
namespace fs = std::filesystem;

bool is_hub_id(std::string_view name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("-_./").find(static_cast<char>(c)) != std::string_view::npos;
  };
  return !name.empty() && name.size() <= 200 && std::all_of(name.begin(), name.end(), allowed) &&
         std::count(name.begin(), name.end(), '/') <= 1 && name.front() != '.' && name.front() != '/' &&
         name.back() != '/' && name.find("..") == std::string_view::npos && !name.ends_with(".json");
}

std::optional<fs::path> hub_cache_from_environment(const Environment& environment) {
  constexpr std::pair<const char*, const char*> places[] = {{"HF_HUB_CACHE", ""},
                                                            {"HUGGINGFACE_HUB_CACHE", ""},
                                                            {"HF_HOME", "hub"},
                                                            {"XDG_CACHE_HOME", "huggingface/hub"},
                                                            {"HOME", ".cache/huggingface/hub"}};
  for (const auto& [variable, below] : places) {
    const std::string value = environment.variable(variable).value_or("");
    if (!value.empty()) return environment.expand_home(value) / below;
  }
  return std::nullopt;
}

std::optional<fs::path> cached_config(const fs::path& cache, const std::string& id, const Environment& environment) {
  const fs::path repository = cache / ("models--" + join(split(id, "/"), "--"));
  if (environment.is_file(repository / "refs/main")) {
    const std::string revision = environment.read_text(repository / "refs/main");
    fs::path config = repository / "snapshots" / trim(revision) / "config.json";
    if (environment.is_file(config)) return config;
  }
  std::optional<fs::path> latest;
  for (const fs::path& snapshot : environment.entries_of(repository / "snapshots")) {
    const fs::path config = snapshot / "config.json";
    if (!environment.is_file(config)) continue;
    if (!latest || environment.last_written(config) > environment.last_written(*latest)) latest = config;
  }
  return latest;
}

}  // namespace memplan
