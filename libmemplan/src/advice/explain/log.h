#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "input/environment.h"

namespace memplan {

// A size as PyTorch prints it, to two decimals of its unit.
struct PrintedSize {
  Bytes bytes = 0;
  Bytes rounding = 0;  // how far the true size may lie from `bytes`
};

// One of PyTorch's out-of-memory messages. Each release words it differently, and a paste may stop anywhere.
struct OomMessage {
  std::optional<int> rank{};
  std::optional<PrintedSize> tried{};
  bool is_segment_size = true;  // false: the tensor's own size, as the cudaMallocAsync backend prints it
  std::optional<Bytes> capacity{};
  std::optional<Bytes> free{};
  std::optional<Bytes> allocated{};
  std::optional<Bytes> cached{};  // reserved, but not allocated
};

// A log with each rank's lines put back together, and without colours, frames, line breaks or bytes that are not ASCII.
// A message then reads the same however it was wrapped, encoded or interleaved.
class Log {
 public:
  explicit Log(std::string_view bytes);
  // Throws InputError if the file cannot be read. It may be a pipe.
  static Log read(const std::filesystem::path& path, const Environment& environment);

  // Where the text first has this piece, for ordering.
  std::optional<std::size_t> find(std::string_view piece) const;
  // In the order in which their ranks first spoke; a bounded number.
  std::vector<OomMessage> oom_messages() const;
  bool is_cut() const { return cut_; }

 private:
  struct RankText {
    std::optional<int> rank;
    std::string text;
  };

  std::vector<RankText> ranks_;
  bool cut_ = false;
};

}  // namespace memplan
