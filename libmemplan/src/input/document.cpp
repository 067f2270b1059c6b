#include "input/document.h"

#include <algorithm>

#include "base/json.h"
#include "base/text.h"

namespace memplan {

namespace {

// Text copied from a web page or a chat, less its code fence and no-break spaces, line for line.
std::string tidied(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  const std::string_view content = trim(text);
  if (content.starts_with("```") && content.ends_with("\n```")) {
    const std::size_t opening = text.find("```");
    const std::size_t first = text.find('\n', opening);
    result = text.substr(0, opening);
    text = text.substr(first, text.rfind("```") - first);
  }
  constexpr std::string_view no_break_space = "\xC2\xA0";
  for (std::size_t at = text.find(no_break_space); at != std::string_view::npos; at = text.find(no_break_space)) {
    result.append(text.substr(0, at)) += ' ';
    text.remove_prefix(at + no_break_space.size());
  }
  return result.append(text);
}

}  // namespace

Value parse_tree(std::string_view written, const std::string& source, std::vector<std::string>* warnings) {
  const std::string text = tidied(written);
  std::string_view start = trim(text);
  while (start.starts_with('#')) start = trim(start.substr(std::min(start.find('\n'), start.size())));
  if (start.starts_with("//") || start.starts_with("/*")) return parse_json(text, source, warnings);
  if (!start.starts_with('{')) return parse_yaml(text, source, warnings);
  // Only YAML's flow style can begin with a key that is not in double quotes.
  const std::string_view key = trim(start.substr(1));
  const bool flow_style = !key.empty() && std::string_view("\"/#}").find(key[0]) == std::string_view::npos;
  return flow_style ? parse_yaml(text, source, warnings) : parse_json(text, source, warnings);
}

std::filesystem::path locate(const std::string& name, const std::filesystem::path& folder,
                             const Environment& environment) {
  const bool beside =
      !folder.empty() && !name.empty() && !environment.exists(name) && environment.exists(folder / name);
  return beside ? folder / name : std::filesystem::path(name);
}

}  // namespace memplan
