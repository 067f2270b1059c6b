#include "spec/releases.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "base/embedded.h"
#include "base/version_range.h"

namespace memplan {
namespace {

struct KnownStacks {
  std::vector<Stack> oldest_first;
  Stack by_default;
};

KnownStacks read_releases() {
  const Value data = read_data("releases.json");
  std::vector<Stack> stacks;
  std::optional<Stack> by_default;
  for (const Value& row : data_field<Value::Array>(data, "known")) {
    Stack& stack = stacks.emplace_back();
    for (const Library& library : libraries) {
      stack.*library.version = parse_version(data_field<std::string>(row, library.name));
    }
    if (data_field(row, "name") == data_field(data, "default")) by_default = stack;
  }
  if (!by_default) throw std::logic_error("releases.json: the default is no known stack");
  return {std::move(stacks), *by_default};
}

const KnownStacks& known_stacks() {
  static const KnownStacks stacks = read_releases();
  return stacks;
}

constexpr Version minor_release(Version version) { return {version.major, version.minor}; }

}  // namespace

const Stack& default_stack() { return known_stacks().by_default; }

const Stack& period_of(Version Stack::*library, Version version) {
  if (minor_release(version) == minor_release(default_stack().*library)) return default_stack();
  const std::vector<Stack>& stacks = known_stacks().oldest_first;
  return *std::find_if(stacks.begin(), stacks.end() - 1,
                       [&](const Stack& stack) { return minor_release(stack.*library) >= minor_release(version); });
}

// Only the known stacks tell where a major version ended.
Version newest_before(Version Stack::*library, Version past) {
  if (default_stack().*library < past) return default_stack().*library;
  if (past.patch > 0) return {past.major, past.minor, past.patch - 1};
  Version newest = past.minor > 0 ? Version{past.major, past.minor - 1} : Version{};
  for (const Stack& stack : known_stacks().oldest_first) {
    if (stack.*library < past) newest = std::max(newest, stack.*library);
  }
  return newest;
}

Version nearest_known(Version Stack::*library, Version version) {
  const std::vector<Stack>& stacks = known_stacks().oldest_first;
  const Version newest = std::ranges::max(stacks, {}, library).*library;
  if (minor_release(version) > minor_release(newest)) return newest;
  const Version oldest = stacks.front().*library;
  return minor_release(version) < minor_release(oldest) ? oldest : version;
}

}  // namespace memplan
