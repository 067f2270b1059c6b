#pragma once

#include <cstddef>
#include <filesystem>
#include <iosfwd>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "base/errors.h"

namespace memplan {

inline constexpr int poll_milliseconds = 10;  // between the checks for an interruption, in a wait

// Call it straight after the failure, while errno holds the cause.
InputError file_error(const std::filesystem::path& path, std::string_view what);

// Owns what `open` returned, which may be its failure. Closing leaves errno as it was.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

// Gives the number of bytes read, which is 0 at the end. The wait for a silent pipe can be interrupted.
// Throws InputError, which names `path`.
std::size_t read_some(const Descriptor& file, std::span<char> block, const std::filesystem::path& path);

// A stream whose reads throw as read_some does.
std::unique_ptr<std::istream> stream_of(Descriptor file, const std::filesystem::path& path);

}  // namespace memplan
