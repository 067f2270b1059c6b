// The wordings are those of c10/cuda/CUDACachingAllocator.cpp, through its releases, and of
// CUDAMallocAsyncAllocator.cpp.
#include <algorithm>
#include <array>
#include <utility>

#include "advice/explain/log.h"
#include "base/limits.h"
#include "base/text.h"

namespace memplan {
namespace {

constexpr std::size_t most_messages = 64;
constexpr std::size_t longest_message = 2000;  // with a line for each other process on the card
constexpr std::string_view native_opening = "Tried to allocate ";
constexpr std::string_view async_opening = "would exceed allowed memory";

// The size that the text begins with, such as "7.81 GiB".
std::optional<PrintedSize> leading_size(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, Bytes>, 5> units = {
      {{" bytes", 1}, {" KiB", KiB}, {" MiB", MiB}, {" GiB", GiB}, {" TiB", 1024 * GiB}}};
  const std::string_view digits = text.substr(0, text.find(' '));
  const std::optional<double> number = parse_number(digits);
  for (const auto& [name, unit] : units) {
    if (!number || !text.substr(digits.size()).starts_with(name)) continue;
    const double bytes = *number * static_cast<double>(unit);
    if (bytes >= 0 && bytes <= static_cast<double>(limits::bytes))
      return PrintedSize{static_cast<Bytes>(bytes), unit / 200 + 1};
  }
  return {};
}

std::optional<PrintedSize> size_after(std::string_view text, std::string_view words) {
  const std::size_t at = text.find(words);
  return at != std::string_view::npos ? leading_size(text.substr(at + words.size())) : std::nullopt;
}

// `words` begins with the space that follows the size's unit.
std::optional<PrintedSize> size_before(std::string_view text, std::string_view words) {
  const std::size_t end = text.find(words);
  if (end == std::string_view::npos) return {};
  const std::string_view through_number = text.substr(0, text.substr(0, end).rfind(' '));
  return leading_size(text.substr(through_number.find_last_not_of("0123456789.") + 1));
}

std::optional<Bytes> first_of(std::initializer_list<std::optional<PrintedSize>> wordings) {
  for (const std::optional<PrintedSize>& size : wordings) {
    if (size) return size->bytes;
  }
  return {};
}

OomMessage parse_message(std::string_view text) {
  OomMessage message;
  message.is_segment_size = text.starts_with(native_opening);
  message.tried = size_after(text, message.is_segment_size ? native_opening : "Requested : ");
  message.capacity = first_of({size_after(text, "total capacity of "), size_after(text, "total capacty of "),
                               size_before(text, " total capacity;"), size_after(text, "Device limit : ")});
  message.free = first_of(
      {size_before(text, " is free"), size_before(text, " free;"), size_after(text, "Free (according to CUDA): ")});
  message.allocated = first_of({size_before(text, " is allocated by PyTorch"), size_before(text, " already allocated"),
                                size_after(text, "Currently allocated : ")});
  message.cached =
      first_of({size_before(text, " is reserved by PyTorch but unallocated"), size_before(text, " cached)")});
  if (const auto reserved = size_before(text, " reserved in total"); reserved && message.allocated) {
    message.cached = std::max(reserved->bytes - *message.allocated, Bytes{0});
  }
  return message;
}

}  // namespace

std::vector<OomMessage> Log::oom_messages() const {
  std::vector<OomMessage> messages;
  for (const RankText& rank : ranks_) {
    const std::string_view text = rank.text;
    for (const std::string_view opening : {native_opening, async_opening}) {
      std::size_t at = text.find(opening);
      while (at != std::string_view::npos && messages.size() < most_messages) {
        const std::size_t next = text.find(opening, at + 1);
        messages.push_back(parse_message(text.substr(at, std::min(next - at, longest_message))));
        messages.back().rank = rank.rank;
        at = next;
      }
    }
  }
  return messages;
}

}  // namespace memplan
