#include "input/system/descriptor.h"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <istream>
#include <system_error>

#include "base/interruption.h"
#include "base/text.h"

namespace memplan {
namespace {

class DescriptorStream final : private std::streambuf, public std::istream {
 public:
  DescriptorStream(Descriptor file, std::filesystem::path path)
      : std::istream(this), file_(std::move(file)), path_(std::move(path)) {
    exceptions(badbit);  // or the stream would swallow an interruption
  }

 private:
  std::streambuf::int_type underflow() override {
    using Traits = std::streambuf::traits_type;
    const std::size_t count = read_some(file_, block_, path_);
    setg(block_.data(), block_.data(), block_.data() + count);
    return count > 0 ? Traits::to_int_type(block_[0]) : Traits::eof();
  }

  std::streampos seekoff(std::streamoff offset, seekdir from, openmode /*mode*/) override {
    if (from == cur) offset -= egptr() - gptr();
    const off_t reached = lseek(file_.number(), offset, from == beg ? SEEK_SET : from == cur ? SEEK_CUR : SEEK_END);
    if (reached >= 0) setg(nullptr, nullptr, nullptr);
    return reached;
  }

  Descriptor file_;
  std::filesystem::path path_;
  std::array<char, 16384> block_{};
};

}  // namespace

InputError file_error(const std::filesystem::path& path, std::string_view what) {
  const int cause = errno;
  return InputError(fmt::format("{}: {}: {}", place(path.string(), 0), what, std::generic_category().message(cause)));
}

Descriptor::~Descriptor() {
  const int cause = errno;
  if (number_ >= 0) close(number_);
  errno = cause;
}

std::size_t read_some(const Descriptor& file, std::span<char> block, const std::filesystem::path& path) {
  for (;;) {
    stop_if_interrupted();
    pollfd watched{file.number(), POLLIN, 0};
    const int ready = poll(&watched, 1, poll_milliseconds);
    if (ready == 0) continue;
    const ssize_t count = ready > 0 ? read(file.number(), block.data(), block.size()) : -1;
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno != EINTR && errno != EAGAIN) throw file_error(path, "cannot be read");
  }
}

std::unique_ptr<std::istream> stream_of(Descriptor file, const std::filesystem::path& path) {
  return std::make_unique<DescriptorStream>(std::move(file), path);
}

}  // namespace memplan
