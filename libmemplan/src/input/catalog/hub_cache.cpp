#include "input/catalog/hub_cache.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <system_error>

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

fs::path expand_home(std::string_view path) {
  const char* home = path == "~" || path.starts_with("~/") ? std::getenv("HOME") : nullptr;
  return home != nullptr ? fs::path(home + std::string(path.substr(1))) : fs::path(path);
}

std::optional<fs::path> hub_cache_from_environment() {
  constexpr std::pair<const char*, const char*> places[] = {{"HF_HUB_CACHE", ""},
                                                            {"HUGGINGFACE_HUB_CACHE", ""},
                                                            {"HF_HOME", "hub"},
                                                            {"XDG_CACHE_HOME", "huggingface/hub"},
                                                            {"HOME", ".cache/huggingface/hub"}};
  for (const auto& [variable, below] : places) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return expand_home(value) / below;
  }
  return std::nullopt;
}

std::optional<fs::path> cached_config(const fs::path& cache, const std::string& id) {
  const fs::path repository = cache / ("models--" + join(split(id, "/"), "--"));
  std::error_code ignored;
  if (fs::is_regular_file(repository / "refs/main", ignored)) {
    const std::string revision = read_text(repository / "refs/main");
    fs::path config = repository / "snapshots" / trim(revision) / "config.json";
    if (fs::is_regular_file(config, ignored)) return config;
  }
  std::optional<fs::path> latest;
  for (const auto& snapshot : fs::directory_iterator(repository / "snapshots", ignored)) {
    const fs::path config = snapshot.path() / "config.json";
    if (!fs::is_regular_file(config, ignored)) continue;
    if (!latest || fs::last_write_time(config, ignored) > fs::last_write_time(*latest, ignored)) latest = config;
  }
  return latest;
}

}  // namespace memplan
