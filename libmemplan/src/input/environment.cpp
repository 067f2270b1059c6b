#include "input/environment.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <system_error>
#include <thread>
#include <utility>

#include "base/encoding.h"
#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): not every libc declares it

namespace memplan {
namespace fs = std::filesystem;
namespace {

using Clock = std::chrono::steady_clock;

// Call it straight after the failure, while errno holds the cause.
InputError file_error(const fs::path& path, std::string_view what) {
  const int cause = errno;
  return InputError(fmt::format("{}: {}: {}", place(path.string(), 0), what, std::generic_category().message(cause)));
}

// A child process whose output is read. It is killed if it still runs when this ends.
class Child {
 public:
  explicit Child(std::vector<std::string> words) {
    std::vector<char*> arguments(words.size() + 1);
    std::transform(words.begin(), words.end(), arguments.begin(), [](std::string& word) { return word.data(); });
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0) throw std::system_error(errno, std::generic_category());
    for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    const int error = posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    output_ = ends[0];
    if (error == 0) return;
    close(output_);
    throw std::system_error(error, std::generic_category());
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    close(output_);
    if (ended_) return;
    kill(id_, SIGKILL);
    wait_until(Clock::now() + std::chrono::seconds(1));  // one that hangs in the driver cannot be killed
  }

  std::string read_until(Clock::time_point deadline, std::size_t limit) const {
    std::string text;
    std::array<char, 4096> block{};
    while (text.size() < limit) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
      if (left <= 0) break;
      pollfd watched{output_, POLLIN, 0};
      if (poll(&watched, 1, static_cast<int>(left)) <= 0) continue;
      const ssize_t count = read(output_, block.data(), block.size());
      if (count <= 0) break;
      text.append(block.data(), static_cast<std::size_t>(count));
    }
    return text;
  }

  // Whether it succeeded; nothing if it still runs.
  std::optional<bool> wait_until(Clock::time_point deadline) {
    int status = 0;
    while (waitpid(id_, &status, WNOHANG) == 0) {
      if (Clock::now() >= deadline) return std::nullopt;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    ended_ = true;
    return status == 0;
  }

 private:
  pid_t id_ = 0;
  int output_ = -1;
  bool ended_ = false;
};

}  // namespace

std::optional<std::string> Environment::variable(std::string_view name) const {
  if (!options_.inherits_variables) return std::nullopt;
  const char* value = std::getenv(std::string(name).c_str());  // NOLINT(concurrency-mt-unsafe): memplan sets none
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

fs::path Environment::expand_home(std::string_view path) const {
  const std::optional<std::string> home = path == "~" || path.starts_with("~/") ? variable("HOME") : std::nullopt;
  return home ? fs::path(*home + std::string(path.substr(1))) : fs::path(path);
}

bool Environment::exists(const Path& path) const {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool Environment::is_file(const Path& path) const {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool Environment::is_folder(const Path& path) const {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool Environment::is_same_file(const Path& one, const Path& other) const {
  std::error_code ignored;
  return fs::equivalent(one, other, ignored);
}

std::uintmax_t Environment::file_size(const Path& path) const {
  std::error_code error;
  const std::uintmax_t size = is_file(path) ? fs::file_size(path, error) : 0;
  return error ? 0 : size;
}

fs::file_time_type Environment::last_written(const Path& path) const {
  std::error_code ignored;
  return fs::last_write_time(path, ignored);
}

fs::path Environment::canonical(const Path& path) const {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

std::vector<fs::path> Environment::entries_of(const Path& folder) const {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

std::vector<fs::path> Environment::files_below(const Path& folder) const {
  std::vector<Path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!is_folder(entry.path())) files.push_back(entry.path());
  }
  std::sort(files.begin(), files.end());
  return files;
}

std::string Environment::read_text(const Path& path) const {
  const std::unique_ptr<std::istream> file = open(path);
  const std::string source = place(path.string(), 0);
  std::string bytes;
  for (std::array<char, 16384> block{}; *file;) {
    file->read(block.data(), block.size());
    if (file->bad()) throw file_error(path, "cannot be read");
    bytes.append(block.data(), static_cast<std::size_t>(file->gcount()));
    if (bytes.size() > limits::json_bytes) {
      throw InputError(fmt::format("{}: larger than the limit of {} MiB", source, limits::json_bytes >> 20));
    }
  }
  return decode_text(bytes, source);
}

std::unique_ptr<std::istream> Environment::open(const Path& path) const {
  if (is_folder(path)) {  // it would open, and some libraries' streams would then read it as empty
    errno = EISDIR;
    throw file_error(path, "cannot be read");
  }
  auto file = std::make_unique<std::ifstream>(path, std::ios::binary);
  if (!*file) throw file_error(path, "cannot be read");
  return file;
}

void Environment::write_text(const Path& path, std::string_view text) const {
  std::ofstream file(path, std::ios::binary);
  if (file << text) file.close();
  if (!file) throw file_error(path, "cannot be written");
}

ProgramRun Environment::run(std::vector<std::string> words, std::chrono::seconds time_limit,
                            std::size_t output_limit) const {
  using End = ProgramRun::End;
  const Clock::time_point deadline = Clock::now() + time_limit;
  Child child(std::move(words));
  std::string output = child.read_until(deadline, output_limit);
  if (output.size() >= output_limit) return {End::printed_too_much, std::move(output)};
  const std::optional<bool> succeeded = child.wait_until(deadline);
  return {!succeeded ? End::timed_out : *succeeded ? End::succeeded : End::failed, std::move(output)};
}

Bytes Environment::physical_memory() const { return Bytes{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE); }

}  // namespace memplan
