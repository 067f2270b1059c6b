#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "base/value.h"
#include "input/environment.h"

namespace memplan {

// One line of the file that MemplanCallback writes: what one rank of one run really held.
struct RunRecord {
  std::string source;
  int line = 0;
  std::size_t fingerprint = 0;  // of the line's text
  std::int64_t rank = 0;
  std::string card;  // empty if it has no name
  Value request;
  std::optional<Bytes> outside_allocator;
  std::optional<Bytes> host_peak;
};

// Throws InputError, naming the file and line, for a line that is no record or is of a newer format.
void for_each_record(const std::filesystem::path& path, const Environment& environment,
                     const std::function<void(const RunRecord&)>& visit);

}  // namespace memplan
