// The libraries' versions, from pip's, conda's and pyproject's lists of packages.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/text.h"
#include "base/version_range.h"
#include "input/file_kinds.h"
#include "input/launch/command.h"
#include "input/request.h"
#include "spec/releases.h"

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

std::string key_of_package(std::string_view package) {
  std::string name = lowercase(package);
  std::replace(name.begin(), name.end(), '-', '_');
  if (name == "flash_attention") name = "flash_attn";  // its repository
  return meaning_of("versions." + name).setting != nullptr ? name : "";
}

bool is_link(std::string_view line) {
  if (line.starts_with("-e ")) line = trim(line.substr(3));
  return line.starts_with("git+") || line.starts_with("http://") || line.starts_with("https://") ||
         (line.ends_with(".whl") && line.find('@') == std::string_view::npos);
}

// A wheel's name tells its version, and so does a repository's tag such as "v4.38.2".
Requirement parse_link(std::string_view link) {
  link = link.substr(0, link.find_first_of("#?"));
  const std::string_view last = link.substr(link.rfind('/') + 1);
  const std::size_t end = std::min(last.find(last.ends_with(".whl") ? '-' : '@'), last.size());
  std::string_view name = last.substr(0, end);
  if (name.ends_with(".git")) name.remove_suffix(4);
  std::string_view version = last.substr(std::min(end + 1, last.size()));
  if (version.starts_with('v')) version.remove_prefix(1);
  version = version.substr(0, version.find_first_not_of("0123456789."));
  return {key_of_package(name), version.find('.') != std::string_view::npos ? version : std::string_view()};
}

Requirement parse_line(std::string_view line) {
  if (is_link(line)) return parse_link(line);
  const std::size_t end = std::min(line.find_first_not_of(name_characters), line.size());
  std::string_view rest = trim(line.substr(end));
  if (rest.starts_with('[')) rest = trim(rest.substr(rest.find(']') + 1));
  if (rest.starts_with('(')) rest = rest.substr(1, rest.find(')') - 1);
  return {key_of_package(line.substr(0, end)), rest.starts_with('@') ? parse_link(rest).constraint : rest};
}

// The one version that a constraint allows, or that `pip list` prints; or else its range. Empty with no upper bound.
std::string_view allowed_versions(std::string_view constraint) {
  constraint = trim(constraint.substr(0, std::min(constraint.find(" --"), constraint.find('\\'))));
  if (parse_version_range(constraint) && !constraint.starts_with('=')) return constraint;
  if (constraint.starts_with("~=")) constraint.remove_prefix(2);
  constraint = trim(constraint.substr(std::min(constraint.find_first_not_of('='), constraint.size())));
  if (constraint.empty() || constraint[0] < '0' || constraint[0] > '9') return {};
  return constraint.substr(0, constraint.find_first_of(", \t"));
}

// `~=4.40` and `==4.57.*` as the ranges that they are. Anything else comes back as it is.
std::string spelt_out(std::string_view constraint) {
  constraint = trim(constraint);
  const bool any_patch = constraint.starts_with("==") && constraint.ends_with(".*");
  const bool any_minor = constraint.starts_with("~=") && std::ranges::count(constraint, '.') == 1;
  if (!any_patch && !any_minor) return std::string(constraint);
  const Version least = parse_version(trim(constraint.substr(2, constraint.size() - (any_patch ? 4 : 2))));
  const bool whole_major = any_minor || std::ranges::count(constraint, '.') == 1;
  const Version past = whole_major ? Version{least.major + 1} : Version{least.major, least.minor + 1};
  return fmt::format(">={},<{}", to_text(least), to_text(past));
}

// The file of `-r other.txt` or `-c constraints.txt`, or empty.
std::string_view included_file(std::string_view line) {
  for (const std::string_view option : {"--requirement", "--constraint", "-r", "-c"}) {
    if (!line.starts_with(option)) continue;
    line.remove_prefix(option.size());
    return trim(line.substr(line.starts_with('=') ? 1 : 0));
  }
  return {};
}

class Packages {
 public:
  // What is done with a library that has no upper bound: a file may be old, but a command takes the newest.
  enum class Unbounded : std::uint8_t { by_period, newest, upgraded };

  explicit Packages(Request& request, Unbounded unbounded = Unbounded::by_period)
      : request_(request), unbounded_(unbounded) {}

  void add_text(const std::string& text, const std::filesystem::path& path) {
    int number = 0;
    for_each_word(text, '\n', [&](std::string_view line) { add_line(line, path, ++number); });
  }

  void add_line(std::string_view written, const std::filesystem::path& path, int number) {
    const std::string_view line = without_comment(written);
    if (const std::string_view name = included_file(line); !name.empty()) return include(name, path, number);
    const Requirement requirement = parse_line(line);
    if (requirement.key.empty()) return;
    const std::string key(meaning_of("versions." + requirement.key).setting->name);
    const std::string constraint = spelt_out(requirement.constraint);
    Value version = allowed_versions(constraint);
    version.set_line(number);
    const bool is_pin = !is_off(version) && !parse_version_range(*version.get<std::string>());
    if (pinned_.contains(key) && !is_pin) return;
    if (is_pin) pinned_.insert(key);
    if (++lines_ > limits::settings) {
      throw InputError(fmt::format("{}: more than the limit of {} lines that name a library",
                                   place(path.string(), number), limits::settings));
    }
    if (!is_off(version)) {
      bounded_.insert(key);
      request_.add_layer(Value::Object{{key, version}}, {path.string()});
    } else {
      take_unbounded(key, constraint, path);
      unpinned_[key] =
          fmt::format("{}: {} is not pinned to a version, so one is assumed; give the output of `pip freeze` instead",
                      place(path.string(), number), requirement.key);
    }
  }

  bool names_a_library() const { return lines_ > 0; }

  void finish() {
    for (const auto& [key, message] : unpinned_) {
      if (!bounded_.contains(key)) request_.add_notice({"version-not-pinned", message});
    }
  }

 private:
  void take_unbounded(const std::string& key, std::string_view constraint, const std::filesystem::path& path) {
    const auto* library = std::ranges::find(libraries, key.substr(key.find('.') + 1), &Library::name);
    if (library == libraries.end() || bounded_.contains(key)) return;
    Version least = unbounded_ == Unbounded::by_period ? Version{} : default_stack().*library->version;
    if (constraint.starts_with('>')) {
      least = std::max(least, parse_version(trim(constraint.substr(constraint.starts_with(">=") ? 2 : 1))));
    }
    if (unbounded_ == Unbounded::upgraded) request_.add_layer(Value::Object{{key, to_text(least)}}, {path.string()});
    request_.add_least_release(key, to_text(least));
  }

  void include(std::string_view name, const std::filesystem::path& from, int number) {
    const std::filesystem::path path = from.parent_path() / name;
    const std::string where = place(from.string(), number);
    const Environment& environment = request_.environment();
    if (!environment.is_file(path)) throw InputError(where + ": there is no file " + quote(name));
    if (!included_.insert(environment.canonical(path)).second) return;
    if (included_.size() > limits::nesting)
      throw InputError(fmt::format("{}: more than the limit of {} files", where, limits::nesting));
    add_text(environment.read_text(path), path);
  }

  Request& request_;
  Unbounded unbounded_;
  std::set<std::filesystem::path> included_;
  std::set<std::string> pinned_;
  std::set<std::string> bounded_;  // pinned, or in a range with an upper bound
  std::map<std::string, std::string> unpinned_;
  std::size_t lines_ = 0;
};

// Calls `visit` with the strings on one line of a TOML array. Returns whether the array goes on.
template <class Visit>
bool visit_toml_strings(std::string_view line, Visit visit) {
  for (std::size_t at = 0; at < line.size() && line[at] != '#'; ++at) {
    if (line[at] == ']') return false;
    if (line[at] != '"' && line[at] != '\'') continue;
    std::size_t end = at + 1;
    while (end < line.size() && line[end] != line[at]) end += line[end] == '\\' ? 2 : 1;
    visit(line.substr(at + 1, end - at - 1));
    at = end;
  }
  return true;
}

}  // namespace

bool is_requirements(const std::string& text, const std::filesystem::path& path) {
  if (text.size() > limits::requirements_bytes) return false;
  bool names_a_library = path.filename().string().starts_with("requirements");
  bool all_are_packages = true;
  for_each_word(text, '\n', [&](std::string_view whole) {
    const std::string_view line = without_comment(whole);
    if (!all_are_packages || line.empty()) return;
    if (is_link(line) || line.starts_with('-')) {
      names_a_library = names_a_library || !included_file(line).empty() || !parse_line(line).key.empty();
      return;
    }
    const Requirement requirement = parse_line(line);
    const bool is_package = name_characters.find(line[0]) != std::string_view::npos;
    all_are_packages = is_package && !requirement.constraint.starts_with(':') &&
                       requirement.constraint.find(" --") == std::string_view::npos;
    if (line.find("--hash") != std::string_view::npos) all_are_packages = is_package;
    const std::string_view constraint = requirement.constraint;
    if (!requirement.key.empty() && (constraint.empty() || constraint.find_first_of("=<>~!0123456789") == 0)) {
      names_a_library = true;
    }
  });
  return all_are_packages && names_a_library;
}

void read_requirements(const std::string& text, const std::filesystem::path& path, Request& request) {
  Packages packages(request);
  packages.add_text(text, path);
  packages.finish();
  if (packages.names_a_library()) return;
  request.add_notice({"version-not-pinned", place(path.string(), 0) +
                                                ": names none of the libraries that memplan models, so their versions "
                                                "are assumed; give the output of `pip freeze` instead"});
}

void read_pip_install(const Command& command, std::size_t first, Request& request) {
  const Words& words = command.words;
  const bool upgrades = std::ranges::any_of(words, [](const Word& word) {
    const bool short_options = word.text.starts_with('-') && !word.text.starts_with("--");
    return word.text == "--upgrade" || (short_options && word.text.find('U') != std::string::npos);
  });
  Packages packages(request, upgrades ? Packages::Unbounded::upgraded : Packages::Unbounded::newest);
  for (std::size_t at = first; at < words.size(); ++at) {
    const bool names_file = is_listed(words[at].text, "-r -c --requirement --constraint") && at + 1 < words.size();
    const Word& word = words[names_file ? ++at : at];
    const bool is_project = word.text.starts_with('.') && !names_file;  // its own requirements are not read
    if (word.known() && !names_file && !is_project) {
      if (!word.text.starts_with('-')) packages.add_line(word.text, command.source, word.line);
    } else if (word.known() && names_file && request.environment().is_file(command.path(word))) {
      packages.add_text(request.environment().read_text(command.path(word)), command.path(word));
    } else {
      request.add_notice({"version-not-pinned",
                          fmt::format("{}: what pip installs from {} is not known, so versions are assumed; give the "
                                      "output of `pip freeze` too",
                                      place(command.source, word.line), quote(word.shown()))});
    }
  }
  packages.finish();
}

bool is_toml(const std::string& /*text*/, const std::filesystem::path& path) { return path.extension() == ".toml"; }

void read_pyproject(const std::string& text, const std::filesystem::path& path, Request& request) {
  Packages packages(request);
  bool in_project = false;
  bool in_array = false;
  bool found = false;
  int number = 0;
  for_each_word(text, '\n', [&](std::string_view whole) {
    ++number;
    const std::string_view line = trim(whole);
    if (!in_array && line.starts_with('[')) in_project = line.starts_with("[project]");
    if (in_project && trim(line.substr(0, line.find('='))) == "dependencies") found = in_array = true;
    if (in_array) in_array = visit_toml_strings(line, [&](auto item) { packages.add_line(item, path, number); });
  });
  if (!found) {
    throw InputError(place(path.string(), 0) +
                     ": of TOML, only the `dependencies` of `[project]` are read; give the output of `pip freeze`");
  }
  packages.finish();
}

bool is_conda_environment(const Value& document) {
  const Value* dependencies = document.find("dependencies");
  return dependencies != nullptr && dependencies->get<Value::Array>() != nullptr &&
         std::ranges::all_of(*document.get<Value::Object>(), [](const Value::Member& member) {
           return is_listed(member.first, "name channels dependencies prefix variables platforms");
         });
}

void read_conda_environment(const Value& document, const LayerOptions& origin, Request& request) {
  Packages packages(request);
  const auto add = [&](const Value& item) {
    const auto* text = item.get<std::string>();
    if (text == nullptr) return;
    const std::size_t channel = text->find("::");
    packages.add_line(channel == std::string::npos ? *text : text->substr(channel + 2), origin.source, item.line());
  };
  for (const Value& item : *document.find("dependencies")->get<Value::Array>()) {
    add(item);
    const Value* pip = item.find("pip");
    if (pip != nullptr && pip->get<Value::Array>() != nullptr) std::ranges::for_each(*pip->get<Value::Array>(), add);
  }
  packages.finish();
}

}  // namespace memplan
