#include "base/version_range.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/text.h"

namespace memplan {

Version parse_version(std::string_view text) {
  constexpr int largest = 999'999;
  std::array<int, 3> parts{};
  std::size_t count = 0;
  for_each_word(text.substr(0, text.find_first_not_of("0123456789.")), '.', [&](std::string_view part) {
    if (count < parts.size()) std::from_chars(part.data(), part.data() + part.size(), parts.at(count++));
  });
  return {std::min(parts[0], largest), std::min(parts[1], largest), std::min(parts[2], largest)};
}

std::optional<VersionRange> parse_version_range(std::string_view text) {
  Version least;
  std::optional<Version> past;
  for (const std::string& clause : split(text, ",")) {
    const std::size_t digits = clause.find_first_not_of("<>=~! ");
    if (digits == std::string::npos) return std::nullopt;
    Version version = parse_version(std::string_view(clause).substr(digits));
    if (clause.starts_with("<=") || (clause.starts_with('>') && !clause.starts_with(">="))) ++version.patch;
    if (clause.starts_with('<')) {
      past = std::min(past.value_or(version), version);
    } else if (!clause.starts_with('!')) {
      least = std::max(least, version);
    }
  }
  return past && least < *past ? std::optional(VersionRange{least, *past}) : std::nullopt;
}

std::string to_text(Version version) { return fmt::format("{}.{}.{}", version.major, version.minor, version.patch); }

}  // namespace memplan
