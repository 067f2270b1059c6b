#include <fmt/core.h>

#include <algorithm>

#include "input/file_kinds.h"
#include "input/request.h"
#include "input/text.h"

namespace memplan {
namespace {

constexpr std::string_view name_characters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";

struct Requirement {
  std::string key;  // in `versions`; empty for a package that does not matter
  std::string_view constraint;
};

std::string_view without_comment(std::string_view line) {
  line = trim(line);
  return line.starts_with('#') ? std::string_view() : trim(line.substr(0, std::min(line.find(" #"), line.find(';'))));
}

Requirement parse_line(std::string_view line) {
  const std::size_t end = std::min(line.find_first_not_of(name_characters), line.size());
  std::string name = lowercase(line.substr(0, end));
  std::replace(name.begin(), name.end(), '-', '_');
  std::string_view rest = trim(line.substr(end));
  if (rest.starts_with('[')) rest = trim(rest.substr(rest.find(']') + 1));
  return {meaning_of("versions." + name).setting != nullptr ? name : "", rest};
}

// The one version that a constraint allows, or that `pip list` prints. Empty if there are several.
std::string_view pinned_version(std::string_view constraint) {
  if (constraint.starts_with("~=")) constraint.remove_prefix(2);
  constraint = trim(constraint.substr(std::min(constraint.find_first_not_of('='), constraint.size())));
  if (constraint.empty() || constraint[0] < '0' || constraint[0] > '9') return {};
  return constraint.substr(0, constraint.find_first_of(", \t"));
}

}  // namespace

bool is_requirements(const std::string& text, const std::filesystem::path& path) {
  if (text.size() > limits::requirements_bytes) return false;
  bool names_a_library = path.filename().string().starts_with("requirements");
  bool all_are_packages = true;
  for_each_word(text, '\n', [&](std::string_view whole) {
    const std::string_view line = without_comment(whole);
    if (!all_are_packages || line.empty() || line.starts_with('-') || line.starts_with("git+")) return;
    const Requirement requirement = parse_line(line);
    const bool is_package = name_characters.find(line[0]) != std::string_view::npos;
    all_are_packages = is_package && !requirement.constraint.starts_with(':') &&
                       requirement.constraint.find(" --") == std::string_view::npos;
    if (line.find("--hash") != std::string_view::npos) all_are_packages = is_package;
    const std::string_view constraint = requirement.constraint;
    if (!requirement.key.empty() && (constraint.empty() || constraint.find_first_of("=<>~!@0123456789") == 0)) {
      names_a_library = true;
    }
  });
  return all_are_packages && names_a_library;
}

void read_requirements(const std::string& text, const std::filesystem::path& path, Request& request) {
  Value versions = Value::Object{};
  Value unpinned = Value::Object{};
  int number = 0;
  for_each_word(text, '\n', [&](std::string_view line) {
    ++number;
    const Requirement requirement = parse_line(without_comment(line));
    if (requirement.key.empty()) return;
    const std::string_view version = pinned_version(requirement.constraint);
    Value& value = (version.empty() ? unpinned : versions)[requirement.key];
    value = version;
    value.set_line(number);
  });
  request.add_layer(Value::Object{{"versions", versions}}, {path.string()});
  for (const auto& [name, value] : *unpinned.get<Value::Object>()) {
    request.add_notice(
        {"version-not-pinned", fmt::format("{}: {} is not pinned to a version, so one is assumed; give the "
                                           "output of `pip freeze` instead",
                                           place(path.string(), value.line()), name)});
  }
}

}  // namespace memplan
