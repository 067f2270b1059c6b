#include "input/environment.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <istream>
#include <system_error>
#include <thread>
#include <utility>

#include "base/encoding.h"
#include "base/errors.h"
#include "base/interruption.h"
#include "base/limits.h"
#include "base/text.h"
#include "input/system/confinement.h"
#include "input/system/descriptor.h"
#include "input/system/replace_file.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): not every libc declares it

namespace memplan {
namespace fs = std::filesystem;
namespace {

using Clock = std::chrono::steady_clock;

#ifdef __linux__
constexpr int pipe_flags = O_NONBLOCK;  // the wait for a writer is left to the first read, which can be interrupted
#else
constexpr int pipe_flags = 0;
#endif

// Standard input may be redirected from a regular file, and then holds a worker's other requests. If it was closed,
// its number may have gone to a file of ours, which is marked close-on-exec.
bool is_standard_input(const struct stat& file) {
  struct stat input {};
  return fstat(STDIN_FILENO, &input) == 0 && fcntl(STDIN_FILENO, F_GETFD) == 0 && input.st_dev == file.st_dev &&
         input.st_ino == file.st_ino;
}

void expect_regular(const fs::path& path, const struct stat& status) {
  if (S_ISREG(status.st_mode) && !is_standard_input(status)) return;
  throw InputError(place(path.string(), 0) +
                   ": cannot be read: a request may name only a regular file, and no pipe, device or standard input");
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
    ends_by(Clock::now() + std::chrono::seconds(1));  // one that hangs in the driver cannot be killed
  }

  std::string read_until(Clock::time_point deadline, std::size_t limit) const {
    std::string text;
    std::array<char, 4096> block{};
    while (text.size() < limit) {
      stop_if_interrupted();
      if (Clock::now() >= deadline) break;
      pollfd watched{output_, POLLIN, 0};
      if (poll(&watched, 1, poll_milliseconds) <= 0) continue;
      const ssize_t count = read(output_, block.data(), block.size());
      if (count <= 0) break;
      text.append(block.data(), static_cast<std::size_t>(count));
    }
    return text;
  }

  // Whether it succeeded; nothing if it still runs.
  std::optional<bool> wait_until(Clock::time_point deadline) {
    while (!ends_by(Clock::now() + std::chrono::milliseconds(poll_milliseconds))) {
      stop_if_interrupted();
      if (Clock::now() >= deadline) return std::nullopt;
    }
    return status_ == 0;
  }

 private:
  bool ends_by(Clock::time_point deadline) {
    while (waitpid(id_, &status_, WNOHANG) == 0) {
      if (Clock::now() >= deadline) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    ended_ = true;
    return true;
  }

  pid_t id_ = 0;
  int output_ = -1;
  int status_ = 0;
  bool ended_ = false;
};

}  // namespace

std::optional<std::string> Environment::variable(std::string_view name) const {
  if (!options_.inherits_variables || is_confined()) return std::nullopt;
  const char* value = std::getenv(std::string(name).c_str());  // NOLINT(concurrency-mt-unsafe): memplan sets none
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

fs::path Environment::expand_home(std::string_view path) const {
  const std::optional<std::string> home = path == "~" || path.starts_with("~/") ? variable("HOME") : std::nullopt;
  return home ? fs::path(*home + std::string(path.substr(1))) : fs::path(path);
}

Environment Environment::unconfined() const {
  return Environment({.inherits_variables = options_.inherits_variables && !is_confined()});
}

Environment Environment::allowing_pipe(const Path& path) const {
  Environment allowing = *this;
  if (!is_confined()) allowing.options_.trusted_paths.push_back(path);
  return allowing;
}

Environment Environment::with_files(const std::map<std::string, std::string>& contents) const {
  auto files = written_ ? *written_ : std::map<Path, std::string>{};
  for (const auto& [name, content] : contents) files[Path(name).lexically_normal()] = content;
  Environment with = *this;
  with.written_ = std::make_shared<const std::map<Path, std::string>>(std::move(files));
  return with;
}

const std::string* Environment::written(const Path& path) const {
  if (!written_) return nullptr;
  const auto found = written_->find(path.lexically_normal());
  return found != written_->end() ? &found->second : nullptr;
}

bool Environment::trusts(const Path& path) const { return std::ranges::count(options_.trusted_paths, path) > 0; }

void Environment::expect_unconfined(std::string_view what) const {
  if (is_confined()) throw InputError(fmt::format("a confined request cannot {}", what));
}

std::optional<struct stat> Environment::status_of(const Path& path) const {
  if (const std::string* content = written(path)) {
    struct stat status {};
    status.st_mode = S_IFREG;
    status.st_ino = std::hash<std::string>{}(*content);  // one file may be known by several names
    status.st_size = static_cast<off_t>(content->size());
    return status;
  }
  if (is_confined() && !trusts(path)) {
    const auto found = options_.confinement->find(path);
    return found ? std::optional(found->status) : std::nullopt;
  }
  struct stat status {};
  errno = ENOENT;
  const bool is_whole = path.native().find('\0') == std::string::npos;  // the system would stop at a NUL
  return is_whole && stat(path.c_str(), &status) == 0 ? std::optional(status) : std::nullopt;
}

bool Environment::exists(const Path& path) const { return status_of(path).has_value(); }

bool Environment::is_file(const Path& path) const {
  const auto status = status_of(path);
  return status && S_ISREG(status->st_mode);
}

bool Environment::is_folder(const Path& path) const {
  const auto status = status_of(path);
  return status && S_ISDIR(status->st_mode);
}

bool Environment::is_same_file(const Path& one, const Path& other) const {
  const auto first = status_of(one);
  const auto second = status_of(other);
  return first && second && first->st_dev == second->st_dev && first->st_ino == second->st_ino;
}

std::uintmax_t Environment::file_size(const Path& path) const {
  const auto status = status_of(path);
  return status && S_ISREG(status->st_mode) ? static_cast<std::uintmax_t>(status->st_size) : 0;
}

fs::path Environment::canonical(const Path& path) const {
  if (written(path) != nullptr) return path.lexically_normal();
  if (is_confined()) {
    const auto found = options_.confinement->find(path);
    return found ? found->inside : Path();
  }
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

fs::file_time_type Environment::last_written(const Path& path) const {
  if (is_confined()) {
    const auto status = status_of(path);
    return status ? fs::file_time_type::clock::from_sys(std::chrono::system_clock::from_time_t(status->st_mtime))
                  : fs::file_time_type::min();
  }
  std::error_code ignored;
  return fs::last_write_time(path, ignored);
}

std::vector<fs::path> Environment::entries_of(const Path& folder) const {
  if (is_confined()) return options_.confinement->entries_of(folder);
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

std::vector<fs::path> Environment::files_below(const Path& folder) const {
  expect_unconfined("search a folder");
  std::vector<Path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!is_folder(entry.path())) files.push_back(entry.path());
  }
  std::sort(files.begin(), files.end());
  return files;
}

// Its kind is checked before, since merely opening a pipe or a device has effects, and after, in case it was swapped.
Descriptor Environment::open_file(const Path& path) const {
  constexpr int flags = O_RDONLY | O_NOCTTY | O_CLOEXEC;
  const bool trusted = trusts(path);
  std::optional<Confinement::Found> found;
  if (is_confined() && !trusted) {
    found = options_.confinement->find(path);
    if (!found && errno != Confinement::outside) throw file_error(path, "cannot be read");
    if (!found) {
      throw InputError(fmt::format("{}: cannot be read: a confined request may name {}", place(path.string(), 0),
                                   options_.confinement->has_folder() ? "only files under its folder" : "no file"));
    }
  }
  auto status = found ? found->status : status_of(path);
  if (status && S_ISDIR(status->st_mode)) errno = EISDIR;
  if (!status || S_ISDIR(status->st_mode)) throw file_error(path, "cannot be read");
  if (!trusted) expect_regular(path, *status);

  Descriptor file(found ? openat(found->folder.number(), found->name.c_str(), flags | O_NONBLOCK | O_NOFOLLOW)
                        : ::open(path.c_str(), flags | (trusted ? pipe_flags : O_NONBLOCK)));
  if (!file || fstat(file.number(), &*status) != 0) throw file_error(path, "cannot be read");
  if (!trusted) expect_regular(path, *status);
  return file;
}

std::string Environment::read_bytes(const Path& path, std::size_t most) const {
  if (const std::string* content = written(path)) return *content;
  const Descriptor file = open_file(path);
  std::string bytes;
  for (std::array<char, 16384> block{}; bytes.size() <= most;) {
    const std::size_t count = read_some(file, block, path);
    if (count == 0) break;
    bytes.append(block.data(), count);
  }
  return bytes;
}

std::string Environment::read_text(const Path& path) const {
  const std::string bytes = read_bytes(path, limits::json_bytes);
  const std::string source = place(path.string(), 0);
  if (bytes.size() > limits::json_bytes) {
    throw InputError(fmt::format("{}: larger than the limit of {} MiB", source, limits::json_bytes >> 20));
  }
  return decode_text(bytes, source);
}

std::unique_ptr<std::istream> Environment::open(const Path& path) const {
  return stream_of(allowing_pipe(path).open_file(path), path);
}

void Environment::write_text(const Path& path, std::string_view text) const {
  expect_unconfined("write a file");
  if (!replace_file(path, text)) throw file_error(path, "cannot be written");
}

ProgramRun Environment::run(std::vector<std::string> words, std::chrono::seconds time_limit,
                            std::size_t output_limit) const {
  using End = ProgramRun::End;
  expect_unconfined("run " + words.front() + "; name the card or the node instead");
  const Clock::time_point deadline = Clock::now() + time_limit;
  Child child(std::move(words));
  std::string output = child.read_until(deadline, output_limit);
  if (output.size() >= output_limit) return {End::printed_too_much, std::move(output)};
  const std::optional<bool> succeeded = child.wait_until(deadline);
  return {!succeeded ? End::timed_out : *succeeded ? End::succeeded : End::failed, std::move(output)};
}

Bytes Environment::physical_memory() const {
  expect_unconfined("ask about this machine");
  return Bytes{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
}

}  // namespace memplan
