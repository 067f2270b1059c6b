#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/text.h"
#include "base/version_range.h"
#include "resolve/resolver.h"
#include "spec/measured.h"
#include "spec/releases.h"

namespace memplan {
namespace {

struct Package {
  Key key;
  std::string_view name;
  Version Stack::*library;
};

std::vector<Package> list_packages() {
  std::vector<Package> packages;
  for (const Library& library : libraries) {
    packages.push_back({Key::named(fmt::format("versions.{}", library.name)), library.name, library.version});
  }
  return packages;
}

std::string to_text(Version version) { return fmt::format("{}.{}.{}", version.major, version.minor, version.patch); }

}  // namespace

void resolve_stack(Resolver& resolver) {
  Stack& stack = resolver.job.stack;
  static const std::vector<Package> packages = list_packages();
  stack = default_stack();
  std::string why;
  std::vector<std::pair<Version Stack::*, Version>> unknown;
  for (const Package& package : packages) {
    if (!resolver.settings.has(package.key)) continue;
    const std::string_view given = resolver.settings.text(package.key);
    const std::optional<VersionRange> range = parse_version_range(given);
    const Version version =
        range ? std::max(range->least, newest_before(package.library, range->past)) : parse_version(given);
    if (range) {
      resolver.notice("version-not-pinned",
                      fmt::format("{}: {} is not pinned, so it is taken as {}, the newest known release that {} allows",
                                  resolver.where(package.key), package.name, to_text(version), quote(given)));
    }
    const Version known = nearest_known(package.library, version);
    if (known != version) {
      resolver.notice("version-unknown", fmt::format("{}: {} {} is outside the releases that memplan knows, so it is "
                                                     "taken as the nearest, {}",
                                                     resolver.where(package.key), package.name, given, to_text(known)));
    }
    if (why.empty()) {
      stack = period_of(package.library, known);
      why = fmt::format("those not given are from the period of {} {}", package.name, to_text(known));
      const std::string& implied_by = resolver.settings.find(package.key)->implied_by;
      if (!implied_by.empty()) why = fmt::format("{}; any others are from the period of {}", implied_by, package.name);
    }
    stack.*package.library = known;
    if (known != version) unknown.emplace_back(package.library, version);
  }
  if (why.empty() && resolver.tool.pinned_stack != nullptr) {
    stack = resolver.tool.pinned_stack();
    why = resolver.tool.why_pinned;
  }
  if (!unknown.empty()) {
    Stack& as_given = resolver.job.stack_as_given.emplace(stack);
    for (const auto& [library, version] : unknown) as_given.*library = version;
  }
  Value::Object versions;
  versions.reserve(packages.size());
  for (const Package& package : packages) versions.emplace_back(package.name, to_text(stack.*package.library));
  if (why.empty()) why = is_measured(stack) ? "the newest measured stack" : "memplan's default stack";
  resolver.assume("versions", std::move(versions), why);
}

}  // namespace memplan
