#include "input/system/replace_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <optional>
#include <random>
#include <system_error>

#include "base/limits.h"
#include "input/system/descriptor.h"

namespace memplan {
namespace fs = std::filesystem;
namespace {

bool write_whole(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file.number(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
  return true;
}

// Where the path's links end, whether or not a file is there yet. Nothing if they lead through an open descriptor, as
// /dev/stdout does: whoever holds that would go on writing to a file that had been replaced.
std::optional<fs::path> end_of_links(fs::path path) {
  std::error_code ignored;
  for (std::size_t links = 0; links < limits::nesting; ++links) {
    const std::string folder = fs::canonical(fs::absolute(path, ignored).parent_path(), ignored).string();
    if (folder == "/dev/fd" || folder.starts_with("/proc/")) break;
    if (!fs::is_symlink(path, ignored)) return path;
    path = path.parent_path() / fs::read_symlink(path, ignored);
  }
  return std::nullopt;
}

bool write_in_place(const fs::path& path, std::string_view bytes) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_TRUNC | O_NOCTTY | O_CLOEXEC));
  return file && write_whole(file, bytes) && close(file.release()) == 0;
}

// For a file that is mounted, or whose folder is not ours to write. It grows first, so a full disk changes nothing.
bool overwrite(const fs::path& path, std::string_view bytes, off_t old_size) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (!file || lseek(file.number(), old_size, SEEK_SET) < 0) return false;
  const std::size_t overlap = std::min(bytes.size(), static_cast<std::size_t>(old_size));
  if (!write_whole(file, bytes.substr(overlap))) {
    const int cause = errno;
    if (ftruncate(file.number(), old_size) == 0) errno = cause;
    return false;
  }
  return lseek(file.number(), 0, SEEK_SET) == 0 && write_whole(file, bytes.substr(0, overlap)) &&
         ftruncate(file.number(), static_cast<off_t>(bytes.size())) == 0 && close(file.release()) == 0;
}

bool take_on_rights(const Descriptor& file, const struct stat& old) {
  // Only root may give a file away, but a member of its group may keep the group.
  [[maybe_unused]] const bool kept = fchown(file.number(), old.st_uid, old.st_gid) == 0 ||
                                     fchown(file.number(), static_cast<uid_t>(-1), old.st_gid) == 0;
  return fchmod(file.number(), old.st_mode & 0777U) == 0 || errno == EPERM || errno == ENOTSUP;  // some disks have none
}

bool write_and_rename(const fs::path& path, std::string_view bytes, const struct stat* old) {
  if (old != nullptr && access(path.c_str(), W_OK) != 0) return false;
  const fs::path draft = path.parent_path() / fmt::format(".memplan-{}-{:08x}", getpid(), std::random_device()());
  Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old != nullptr ? 0600 : 0666));
  if (!file) return false;
  if ((old == nullptr || take_on_rights(file, *old)) && write_whole(file, bytes) && fsync(file.number()) == 0 &&
      close(file.release()) == 0 && std::rename(draft.c_str(), path.c_str()) == 0) {
    return true;
  }
  const int cause = errno;
  unlink(draft.c_str());
  errno = cause;
  return false;
}

}  // namespace

bool replace_file(const fs::path& path, std::string_view bytes) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  const std::optional<fs::path> target = exists && !S_ISREG(old.st_mode) ? std::nullopt : end_of_links(path);
  if (!target) return write_in_place(path, bytes);
  if (write_and_rename(*target, bytes, exists ? &old : nullptr)) return true;
  const bool cannot_rename = errno == EACCES || errno == EPERM || errno == EROFS || errno == EBUSY;
  return exists && cannot_rename && overwrite(*target, bytes, old.st_size);
}

}  // namespace memplan
