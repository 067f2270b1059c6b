#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace memplan::report {

// Writes Python's pickle format, protocol 2: only data, and only opcodes that PyTorch's visualizer also reads.
class PickleWriter {
 public:
  void begin_dict() { bytes_ += "}("; }
  void end_dict() { bytes_ += 'u'; }
  void begin_list() { bytes_ += ']'; }
  void append() { bytes_ += 'a'; }  // what was just written, to the list before it

  void write(std::int64_t number) {
    const bool small = number == static_cast<std::int32_t>(number);
    bytes_ += small ? "J" : "\x8a\x08";
    little_endian(static_cast<std::uint64_t>(number), small ? 4 : 8);
  }

  // Text is written once, and referred to after that.
  void write(std::string_view text) {
    if (const auto known = memo_.find(text); known != memo_.end()) {
      const bool near = known->second < 256;
      bytes_ += near ? 'h' : 'j';
      little_endian(known->second, near ? 1 : 4);
      return;
    }
    bytes_ += 'X';
    little_endian(text.size(), 4);
    bytes_.append(text).push_back('r');
    little_endian(memo_.size(), 4);
    memo_.emplace(text, memo_.size());
  }

  template <class T>
  void member(std::string_view key, const T& value) {
    write(key);
    write(value);
  }

  std::string finish() const { return bytes_ + '.'; }

 private:
  void little_endian(std::uint64_t value, unsigned size) {
    for (unsigned i = 0; i < size; ++i) bytes_ += static_cast<char>(value >> (8 * i));
  }

  std::string bytes_ = "\x80\x02";
  std::map<std::string, std::size_t, std::less<>> memo_;
};

}  // namespace memplan::report
