#include "advice/explain/log.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <istream>
#include <map>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace memplan {
namespace {

constexpr std::size_t most_ranks_apart = 4096;

// Drops the escapes that colour a terminal, and NULs, which makes UTF-16 readable too.
std::string printable_ascii(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  bool in_escape = false;
  for (const char c : bytes) {
    if (c == '\0') continue;
    if (c == '\x1b') {
      in_escape = true;
    } else if (in_escape && c != '\n') {
      in_escape = c == '[' || c < '@';
    } else {
      in_escape = false;
      text += c == '\n' || c == '\r' ? '\n' : c > ' ' && c < '\x7f' ? c : ' ';
    }
  }
  return text;
}

// Takes a label such as "[rank3]:" off the text, and gives its number.
std::optional<int> take_label(std::string_view& text, std::string_view before, std::string_view after) {
  if (!text.starts_with(before)) return {};
  int number = 0;
  const auto [end, error] = std::from_chars(text.data() + before.size(), text.data() + text.size(), number);
  const std::string_view rest = text.substr(static_cast<std::size_t>(end - text.data()));
  if (error != std::errc() || number < 0 || !rest.starts_with(after)) return {};
  text = rest.substr(after.size());
  return number;
}

// torch's own label may follow another rank's unfinished line. torchrun's --tee and srun's --label begin a line.
std::optional<int> take_rank(std::string_view& text, bool begins_line) {
  if (text.front() != '[') return begins_line ? take_label(text, "", ": ") : std::nullopt;
  const std::optional<int> rank = take_label(text, "[rank", "]:");
  return rank ? rank : take_label(text, "[default", "]:");
}

}  // namespace

Log::Log(std::string_view bytes) : cut_(bytes.size() > limits::log_head_bytes + limits::log_tail_bytes) {
  const std::string plain = cut_ ? printable_ascii(bytes.substr(0, limits::log_head_bytes)) + '\n' +
                                       printable_ascii(bytes.substr(bytes.size() - limits::log_tail_bytes))
                                 : printable_ascii(bytes);
  ranks_.push_back({});
  std::map<int, std::size_t> places;
  std::size_t speaker = 0;  // a line with no label goes on from the last, as when a terminal wraps one
  bool begins_line = true;
  for (std::string_view rest = plain; !rest.empty();) {
    if (const std::optional<int> rank = take_rank(rest, begins_line)) {
      if (ranks_.size() <= most_ranks_apart && places.emplace(*rank, ranks_.size()).second)
        ranks_.push_back({rank, {}});
      speaker = places.contains(*rank) ? places[*rank] : 0;
      begins_line = false;
      continue;
    }
    const char c = rest.front();
    rest.remove_prefix(1);
    std::string& text = ranks_[speaker].text;
    if (c > ' ') {
      text += c;
    } else if (!text.empty() && text.back() != ' ') {
      text += ' ';
    }
    begins_line = c == '\n' || (begins_line && c == ' ');
  }
}

Log Log::read(const std::filesystem::path& path, const Environment& environment) {
  std::unique_ptr<std::istream> opened;
  try {
    opened = environment.open(path);
  } catch (const InputError&) {
    throw InputError(place(path.string(), 0) + ": cannot read this log");
  }
  std::istream& file = *opened;
  const auto take = [&file](std::size_t count) {
    std::string bytes(count, '\0');
    file.read(bytes.data(), static_cast<std::streamsize>(count));
    bytes.resize(static_cast<std::size_t>(file.gcount()));
    return bytes;
  };
  const std::string head = take(limits::log_head_bytes);
  // One byte more than the tail, so that the constructor sees that there was more.
  constexpr std::size_t kept = limits::log_tail_bytes + 1;
  if (environment.file_size(path) > head.size() + kept) {
    file.seekg(-static_cast<std::streamoff>(kept), std::ios::end);
  }
  std::string tail;
  for (std::size_t piped = 0; file; piped += kept) {
    if (piped > limits::piped_log_bytes) {
      throw InputError(fmt::format("{}: a piped log is limited to {} MiB; name the file, or pipe its tail",
                                   place(path.string(), 0), limits::piped_log_bytes >> 20));
    }
    tail += take(kept);
    tail.erase(0, tail.size() - std::min(tail.size(), kept));
  }
  return Log(head + tail);
}

std::optional<std::size_t> Log::find(std::string_view piece) const {
  std::size_t before = 0;
  for (const RankText& rank : ranks_) {
    if (const std::size_t at = rank.text.find(piece); at != std::string::npos) return before + at;
    before += rank.text.size();
  }
  return {};
}

}  // namespace memplan
