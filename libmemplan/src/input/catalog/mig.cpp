#include "input/catalog/mig.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace memplan {
namespace {

constexpr std::string_view name_separators = " -_./:";

bool is_digit_at(std::string_view text, std::size_t at) {
  return at < text.size() && text[at] >= '0' && text[at] <= '9';
}

// What stands before the slice, less "MIG", the vendor's prefix, and the "1c." of a compute instance.
std::string card_before_slice(std::string_view head) {
  const auto drop = [&](std::string_view word) {
    if (lowercase(head).ends_with(word)) head.remove_suffix(word.size());
    head = head.substr(0, head.find_last_not_of(name_separators) + 1);
  };
  if (head.ends_with("c.") && is_digit_at(head, head.size() - 3)) head.remove_suffix(3);
  for (const std::string_view word : {"", "mig", "nvidia.com", "nvidia"}) drop(word);
  return std::string(trim(head));
}

}  // namespace

std::optional<SliceName> parse_slice_name(std::string_view name) {
  constexpr std::size_t most_digits = 4;
  const std::string text = lowercase(name);
  for (std::size_t at = 0; at + 3 < text.size(); ++at) {
    const bool begins = is_digit_at(text, at) && text[at + 1] == 'g' && !is_digit_at(text, at - 1) &&
                        name_separators.find(text[at + 2]) != std::string_view::npos;
    if (!begins) continue;
    const std::size_t end = std::min(text.find_first_not_of("0123456789", at + 3), text.size());
    const std::string size = text.substr(at + 3, end - at - 3);
    // What follows, such as "+me", adds engines for video and no memory.
    if (size.empty() || size.size() > most_digits || std::stoi(size) == 0 || text.compare(end, 2, "gb") != 0) continue;
    return SliceName{card_before_slice(name.substr(0, at)), fmt::format("{}g.{}gb", text[at], size),
                     std::stoi(size) * GiB};
  }
  return std::nullopt;
}

}  // namespace memplan
