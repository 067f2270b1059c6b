// The grammar and the bounds are those of PyTorch's c10/core/AllocatorConfig.cpp.
#include "spec/allocator_options.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <locale>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "base/errors.h"

namespace memplan {
namespace {

constexpr std::int64_t largest_mebibytes = std::int64_t{1} << 30;  // beyond any card, and far from overflow

// These change timing, or CUDA graphs, which no modelled trainer captures.
constexpr auto options_without_effect = std::to_array<std::string_view>(
    {"release_lock_on_cudamalloc", "release_lock_on_hipmalloc", "pinned_use_cuda_host_register",
     "pinned_use_hip_host_register", "pinned_num_register_threads", "pinned_use_background_threads",
     "graph_capture_record_stream_reuse", "pinned_free_catch_all", "throw_on_cudamalloc_oom"});

struct AllocatorOption {
  std::string_view key;
  std::string_view value;
};

[[noreturn]] void reject(const AllocatorOption& option, std::string_view expected) {
  throw InputError(fmt::format("allocator option {} must be {}, not '{}'", option.key, expected, option.value));
}

// Splits "a:1,b:[2:3,4:5]" at the commas outside brackets.
std::vector<AllocatorOption> split_options(std::string_view text) {
  std::vector<AllocatorOption> options;
  while (!text.empty()) {
    std::size_t end = text.find(',');
    if (text.find('[') < end) end = text.find(',', text.find(']'));
    const std::string_view item = text.substr(0, end);
    const std::size_t colon = item.find(':');
    if (colon == std::string_view::npos) {
      throw InputError(fmt::format("allocator option '{}' must have the form name:value", item));
    }
    options.push_back({item.substr(0, colon), item.substr(colon + 1)});
    text = end == std::string_view::npos ? "" : text.substr(end + 1);
  }
  return options;
}

// Like PyTorch, this reads the leading digits, so "128MB" is 128.
std::int64_t integer(const AllocatorOption& option) {
  std::int64_t number = 0;
  const char* first = option.value.data();
  if (std::from_chars(first, first + option.value.size(), number).ec != std::errc{} || number < 0) {
    reject(option, "a whole number");
  }
  return number;
}

Bytes mebibytes(const AllocatorOption& option, Bytes least) {
  const Bytes bytes = std::min(integer(option), largest_mebibytes) * MiB;
  if (bytes < least) reject(option, fmt::format("at least {}", least / MiB));
  return bytes;
}

std::uint64_t power_of_two(const AllocatorOption& option) {
  const auto number = static_cast<std::uint64_t>(integer(option));
  if (!std::has_single_bit(number)) reject(option, "a power of two");
  return number;
}

double fraction(const AllocatorOption& option) {
  std::istringstream stream{std::string(option.value)};
  stream.imbue(std::locale::classic());
  double number = 0;
  if (!(stream >> number) || number <= 0 || number >= 1) reject(option, "between 0 and 1");
  return number;
}

bool boolean(const AllocatorOption& option) {
  if (option.value != "True" && option.value != "False") reject(option, "True or False");
  return option.value == "True";
}

// "4", or "[256:1,512:2,>:8]": the first entry also covers all smaller sizes, and ">" all larger than the last.
std::array<Bytes, 16> divisions(const AllocatorOption& option) {
  std::array<Bytes, 16> table{};
  if (!option.value.starts_with('[')) {
    table.fill(static_cast<Bytes>(power_of_two(option)));
    return table;
  }
  if (!option.value.ends_with(']')) reject(option, "a list that ends with ]");
  std::optional<int> last;
  for (const AllocatorOption& entry : split_options(option.value.substr(1, option.value.size() - 2))) {
    const auto count = static_cast<Bytes>(entry.value == "0" ? 0 : power_of_two({option.key, entry.value}));
    if (entry.key == ">") {
      std::fill(table.begin() + last.value_or(0) + 1, table.end(), count);
      continue;
    }
    const int index = std::min(std::countr_zero(power_of_two({option.key, entry.key})), 15);
    std::fill(table.begin() + (last ? index : 0), table.begin() + index + 1, count);
    last = index;
  }
  return table;
}

void apply_option(const AllocatorOption& option, AllocatorOptions& options) {
  const auto& [key, value] = option;
  if (key == "expandable_segments") {
    options.expandable_segments = boolean(option);
  } else if (key == "max_split_size_mb") {
    options.max_split_size = mebibytes(option, options.large_segment_size);
  } else if (key == "max_non_split_rounding_mb") {
    options.max_non_split_rounding = mebibytes(option, options.large_segment_size);
  } else if (key == "garbage_collection_threshold") {
    options.garbage_collection_threshold = fraction(option);
  } else if (key == "roundup_power2_divisions") {
    options.roundup_divisions = divisions(option);
  } else if (key == "pinned_max_round_threshold_mb" || key == "pinned_max_cached_size_mb" ||
             key.starts_with("expandable_segments_reserve")) {
    throw Unsupported(fmt::format("allocator option {} is not modelled", key));
  } else if (key == "backend") {
    if (value.ends_with("MallocAsync")) {
      throw Unsupported(fmt::format("allocator option backend:{} is not modelled", value));
    }
    if (value != "native") reject(option, "native or cudaMallocAsync");
  } else if (key == "per_process_memory_fraction") {
    throw Unsupported("allocator option per_process_memory_fraction is not modelled; give allocator_limit in bytes");
  } else if (key == "pinned_reserve_segment_size_mb") {
    if (integer(option) != 0) throw Unsupported("allocator option pinned_reserve_segment_size_mb is not modelled");
  } else if (key != "large_segment_size_mb" &&
             std::ranges::find(options_without_effect, key) == options_without_effect.end()) {
    throw InputError(fmt::format("PyTorch has no allocator option '{}'", key));
  }
}

}  // namespace

AllocatorOptions parse_allocator_options(std::string_view text) {
  std::string compact(text);
  std::erase_if(compact, [](unsigned char letter) { return std::isspace(letter) != 0; });
  const std::vector<AllocatorOption> given = split_options(compact);
  AllocatorOptions options;
  // First, because it bounds the others.
  for (const AllocatorOption& option : given) {
    if (option.key == "large_segment_size_mb") options.large_segment_size = mebibytes(option, 11 * MiB);
  }
  options.max_non_split_rounding = options.large_segment_size;
  for (const AllocatorOption& option : given) apply_option(option, options);
  return options;
}

}  // namespace memplan
