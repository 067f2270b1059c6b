#include "input/document.h"

#include "input/json.h"
#include "input/text.h"

namespace memplan {

Value parse_tree(std::string_view text, const std::string& source, std::vector<std::string>* warnings) {
  std::string_view start = trim(text);
  while (start.starts_with('#')) start = trim(start.substr(std::min(start.find('\n'), start.size())));
  if (start.starts_with("//") || start.starts_with("/*")) return parse_json(text, source, warnings);
  if (!start.starts_with('{')) return parse_yaml(text, source, warnings);
  // Only YAML's flow style can begin with a key that is not in double quotes.
  const std::string_view key = trim(start.substr(1));
  const bool flow_style = !key.empty() && std::string_view("\"/#}").find(key[0]) == std::string_view::npos;
  return flow_style ? parse_yaml(text, source, warnings) : parse_json(text, source, warnings);
}

std::filesystem::path locate(const std::string& name, const std::filesystem::path& folder) {
  std::error_code error;
  const bool beside = !folder.empty() && !name.empty() && !std::filesystem::exists(name, error) &&
                      std::filesystem::exists(folder / name, error);
  return beside ? folder / name : std::filesystem::path(name);
}

}  // namespace memplan
