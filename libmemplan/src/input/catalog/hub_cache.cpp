#include "input/catalog/hub_cache.h"

#include <algorithm>
#include <cctype>
#include <climits>

#include "base/text.h"
#include "input/shell/variables.h"

namespace memplan {
namespace fs = std::filesystem;
namespace {

// As Python's os.path.expandvars: $NAME and ${NAME}, which stay as they are if the variable is not set.
template <class LookUp>
std::string with_variables_expanded(std::string_view text, LookUp look_up) {
  std::string result;
  for (std::size_t dollar = text.find('$'); dollar != std::string_view::npos; dollar = text.find('$')) {
    result += text.substr(0, dollar);
    text.remove_prefix(dollar + 1);
    const std::size_t brace = text.starts_with('{') ? 1 : 0;
    const std::size_t length = name_length(text.substr(brace));
    const bool is_whole = length > 0 && (brace == 0 || text.substr(brace + length).starts_with('}'));
    const std::optional<std::string> value = is_whole ? look_up(std::string(text.substr(brace, length))) : std::nullopt;
    result += value.value_or("$");
    if (result.size() > PATH_MAX) return {};
    if (value) text.remove_prefix(length + 2 * brace);
  }
  return result.append(text);
}

fs::path repository_in(const fs::path& cache, const std::string& id) {
  return cache / ("models--" + join(split(id, "/"), "--"));
}

}  // namespace

bool is_hub_id(std::string_view name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("-_./").find(static_cast<char>(c)) != std::string_view::npos;
  };
  return !name.empty() && name.size() <= 200 && std::all_of(name.begin(), name.end(), allowed) &&
         std::count(name.begin(), name.end(), '/') <= 1 && name.front() != '.' && name.front() != '/' &&
         name.back() != '/' && name.find("..") == std::string_view::npos && !name.ends_with(".json");
}

std::optional<fs::path> hub_cache_from_environment(const Environment& environment,
                                                   const std::map<std::string, std::string>& of_job) {
  const auto look_up = [&](const std::string& name) {
    const auto own = of_job.find(name);
    return own != of_job.end() ? std::optional(own->second) : environment.variable(name);
  };
  constexpr std::pair<const char*, const char*> places[] = {{"HF_HUB_CACHE", ""},
                                                            {"HUGGINGFACE_HUB_CACHE", ""},
                                                            {"HF_HOME", "hub"},
                                                            {"XDG_CACHE_HOME", "huggingface/hub"},
                                                            {"HOME", ".cache/huggingface/hub"}};
  for (const auto& [variable, below] : places) {
    const std::string value = look_up(variable).value_or("");
    if (!value.empty())
      return fs::path(with_variables_expanded(environment.expand_home(value).string(), look_up)) / below;
  }
  return std::nullopt;
}

std::optional<fs::path> cached_revision(const fs::path& cache, const std::string& id, const std::string& revision,
                                        const Environment& environment) {
  if (revision.starts_with('/') || revision.find("..") != std::string::npos) return std::nullopt;  // git has none such
  const fs::path repository = repository_in(cache, id);
  const fs::path reference = repository / "refs" / revision;
  const std::string commit = environment.is_file(reference) ? environment.read_text(reference) : revision;
  const fs::path config = repository / "snapshots" / trim(commit) / "config.json";
  return environment.is_file(config) ? std::optional(config) : std::nullopt;
}

std::optional<fs::path> cached_config(const fs::path& cache, const std::string& id, const Environment& environment) {
  if (std::optional<fs::path> of_main = cached_revision(cache, id, "main", environment)) return of_main;
  std::optional<fs::path> latest;
  for (const fs::path& snapshot : environment.entries_of(repository_in(cache, id) / "snapshots")) {
    const fs::path config = snapshot / "config.json";
    if (!environment.is_file(config)) continue;
    if (!latest || environment.last_written(config) > environment.last_written(*latest)) latest = config;
  }
  return latest;
}

}  // namespace memplan
