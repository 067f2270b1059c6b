// The release of each library: as given, or else as a tool pins it, or of the same period as those given.
#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/text.h"
#include "base/version_range.h"
#include "resolve/resolver.h"
#include "spec/releases.h"

namespace memplan {
namespace {

struct GivenRelease {
  const Library* library;
  Key key;
  Version version;
  Version known;  // the nearest that memplan knows
};

Key key_of(std::string_view package) { return Key::named(fmt::format("versions.{}", package)); }

std::vector<GivenRelease> given_releases(Resolver& resolver) {
  static const std::vector<Key> keys = [] {
    std::vector<Key> found;
    found.reserve(libraries.size());
    for (const Library& library : libraries) found.push_back(key_of(library.name));
    return found;
  }();
  std::vector<GivenRelease> releases;
  for (std::size_t index = 0; index < libraries.size(); ++index) {
    const Library& library = libraries[index];
    const Key key = keys[index];
    if (!resolver.settings.has(key)) continue;
    const std::string_view given = resolver.settings.text(key);
    const std::optional<VersionRange> range = parse_version_range(given);
    const Version version =
        range ? std::max(range->least, newest_before(library.version, range->past)) : parse_version(given);
    if (range) {
      resolver.notice("version-not-pinned",
                      fmt::format("{}: {} is not pinned, so it is taken as {}, the newest known release that {} allows",
                                  resolver.where(key), library.name, to_text(version), quote(given)));
    }
    releases.push_back({&library, key, version, nearest_known(library, version)});
  }
  return releases;
}

// The stack for the libraries that were not given, and why.
std::pair<Stack, std::string> assumed_stack(const Resolver& resolver, const std::vector<GivenRelease>& given) {
  const Stack& period = given.empty() ? default_stack() : period_of(given[0].library->version, given[0].known);
  if (const Pins* pins = pins_of_tool(resolver)) {
    const Version Stack::*first = given.empty() ? nullptr : given[0].library->version;
    const bool within_pins = first == nullptr || given[0].known == pins->stack.*first ||
                             (first != &Stack::transformers && period.transformers >= pins->stack.transformers);
    if (within_pins) {
      return {pins->stack, fmt::format("the newest that {} {} allows", resolver.tool.title, to_text(pins->release))};
    }
  }
  const bool dates_trainer = resolver.settings.has("versions.transformers") || resolver.settings.has("versions.trl");
  if (resolver.settings.flag("use_unsloth") && !dates_trainer)
    return {period_of(&Stack::transformers, unsloth_newest_transformers),
            "of the newest transformers that Unsloth allows"};
  if (given.empty()) return {period, "the newest releases that memplan knows"};
  const std::string_view name = given[0].library->name;
  const std::string& implied_by = resolver.settings.find(given[0].key)->implied_by;
  if (!implied_by.empty()) return {period, fmt::format("{}; any others are from the period of {}", implied_by, name)};
  return {period, fmt::format("those not given are from the period of {} {}", name, to_text(given[0].known))};
}

// A requirement's lower bound holds even where the period of the others is older.
void raise_to_bounds(const Resolver& resolver, const Stack& assumed, std::vector<GivenRelease>& given) {
  if (resolver.request().least_releases().empty()) return;
  for (const Library& library : libraries) {
    const Key key = key_of(library.name);
    const auto bound = resolver.request().least_releases().find(key.setting().name);
    if (bound == resolver.request().least_releases().end() || resolver.settings.has(key)) continue;
    const Version least = parse_version(bound->second);
    const bool left_to_tool = pins_of_tool(resolver) != nullptr && least == default_stack().*library.version;
    if (least <= assumed.*library.version || left_to_tool) continue;
    given.push_back({&library, key, least, nearest_known(library, least)});
  }
}

void note_unknown_tool(Resolver& resolver) {
  const Pins* pins = pins_of_tool(resolver);
  if (pins == nullptr) return;
  const Key key = key_of(resolver.tool.traits.name);
  const std::string_view given = resolver.settings.text(key);
  if (given.empty() || parse_version_range(given)) return;
  const Version release = parse_version(given);
  // LLaMA-Factory's releases differ in their last number, and Axolotl's in the second.
  const Version past = pins->release.patch > 0
                           ? Version{pins->release.major, pins->release.minor, pins->release.patch + 1}
                           : Version{pins->release.major, pins->release.minor + 1};
  const bool newer = release >= past && pins == pins_of(resolver.tool.traits.name, std::nullopt);
  if (!newer && release >= pins->release) return;
  resolver.notice(
      "version-unknown",
      fmt::format("{}: {} {} is taken as {}, the nearest that memplan knows, with the libraries that that allows",
                  resolver.where(key), resolver.tool.title, given, to_text(pins->release)),
      newer ? fmt::format("what {} {} does", resolver.tool.title, given) : "");
}

// One warning for them all.
void note_unknown_releases(Resolver& resolver, const std::vector<GivenRelease>& given) {
  Job& job = resolver.job;
  std::vector<std::string> unknown;
  std::string where;
  for (const GivenRelease& release : given) {
    if (release.known == release.version) continue;
    if (!job.stack_as_given) {
      job.stack_as_given = job.stack;
      where = resolver.settings.has(release.key) ? resolver.where(release.key) : "a requirement's lower bound";
    }
    (*job.stack_as_given).*release.library->version = release.version;
    unknown.push_back(
        fmt::format("{} {} is taken as {}", release.library->name, to_text(release.version), to_text(release.known)));
  }
  if (unknown.empty()) return;
  resolver.notice("version-unknown",
                  fmt::format("{}: outside the releases that memplan knows, {}{}", where, fmt::join(unknown, ", "),
                              has_unknown_new_release(job) ? ". A newer release can need more memory, or crash, so "
                                                             "the job is not said to fit"
                                                           : ""));
}

}  // namespace

const Pins* pins_of_tool(const Resolver& resolver) {
  const std::string_view tool = resolver.tool.traits.name;
  if (pins_of(tool, std::nullopt) == nullptr) return nullptr;
  const std::string_view given = resolver.settings.text(key_of(tool));
  if (given.empty()) return pins_of(tool, std::nullopt);
  const std::optional<VersionRange> range = parse_version_range(given);
  return pins_of(tool, range ? range->least : parse_version(given));
}

void resolve_stack(Resolver& resolver) {
  std::vector<GivenRelease> given = given_releases(resolver);
  auto [stack, why] = assumed_stack(resolver, given);
  raise_to_bounds(resolver, stack, given);
  note_unknown_tool(resolver);
  for (const GivenRelease& release : given) stack.*release.library->version = release.known;
  resolver.job.stack = stack;
  note_unknown_releases(resolver, given);
  Value::Object versions;
  versions.reserve(libraries.size());
  for (const Library& library : libraries) versions.emplace_back(library.name, to_text(stack.*library.version));
  resolver.assume("versions", std::move(versions), std::move(why));
}

}  // namespace memplan
