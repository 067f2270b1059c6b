#include <fmt/core.h>

#include <array>
#include <charconv>

#include "input/text.h"
#include "job/behaviour/periods.h"
#include "job/behaviour/tools.h"
#include "job/resolve/resolver.h"

namespace memplan {
namespace {

struct Package {
  Key key;
  Library library;

  std::string_view name() const { return key.name().substr(key.name().find('.') + 1); }
};

// The first that is given sets the period.
constexpr std::array packages = std::to_array<Package>({
    {"versions.transformers", &Stack::transformers},
    {"versions.trl", &Stack::trl},
    {"versions.peft", &Stack::peft},
    {"versions.accelerate", &Stack::accelerate},
    {"versions.torch", &Stack::torch},
    {"versions.bitsandbytes", &Stack::bitsandbytes},
    {"versions.deepspeed", &Stack::deepspeed},
    {"versions.liger_kernel", &Stack::liger_kernel},
    {"versions.flash_attn", &Stack::flash_attn},
});

Version parse_version(std::string_view text) {
  std::array<int, 3> parts{};
  std::size_t count = 0;
  for_each_word(text, '.', [&](std::string_view part) {
    std::from_chars(part.data(), part.data() + part.size(), parts.at(count++));
  });
  return {parts[0], parts[1], parts[2]};
}

std::string to_text(Version version) { return fmt::format("{}.{}.{}", version.major, version.minor, version.patch); }

}  // namespace

void resolve_stack(Resolver& resolver) {
  Stack& stack = resolver.job.stack;
  std::string why;
  for (const Package& package : packages) {
    if (!resolver.settings.has(package.key)) continue;
    const std::string_view given = resolver.settings.text(package.key);
    const Version version = parse_version(given);
    const Version known = nearest_known(package.library, version);
    if (known != version) {
      resolver.notice("version-unknown",
                      fmt::format("{}: {} {} is outside the releases that memplan knows, so it is "
                                  "taken as the nearest, {}",
                                  resolver.where(package.key), package.name(), given, to_text(known)));
    }
    if (why.empty()) {
      stack = period_of(package.library, known);
      why = fmt::format("those not given are from the period of {} {}", package.name(), to_text(known));
      const std::string& implied_by = resolver.settings.find(package.key)->implied_by;
      if (!implied_by.empty())
        why = fmt::format("{}; any others are from the period of {}", implied_by, package.name());
    }
    stack.*package.library = known;
  }
  if (why.empty() && resolver.settings.text("tool") == "llamafactory") {
    stack = llamafactory_stack();
    why = "the newest that LLaMA-Factory 0.9.5 allows";
  }
  Value::Object versions;
  versions.reserve(packages.size());
  for (const Package& package : packages) versions.emplace_back(package.name(), to_text(stack.*package.library));
  resolver.assume("versions", std::move(versions), why.empty() ? "the newest measured stack" : why);
}

}  // namespace memplan
