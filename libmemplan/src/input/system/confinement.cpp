#include "input/system/confinement.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <memory>
#include <system_error>
#include <utility>

#include "base/limits.h"

namespace memplan {
namespace fs = std::filesystem;
namespace {

#ifdef O_PATH
constexpr int folder_flags = O_PATH | O_DIRECTORY | O_CLOEXEC;  // which needs no right to list the folder
#else
constexpr int folder_flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
#endif

std::nullopt_t not_found(int cause) {
  errno = cause;
  return std::nullopt;
}

// The path's names are to be followed before those that are pending, of which the next is the last.
void add_names(const fs::path& path, std::vector<std::string>& pending) {
  const std::vector<fs::path> names(path.begin(), path.end());
  for (auto name = names.rbegin(); name != names.rend(); ++name) pending.push_back(name->string());
}

bool stays(const fs::path& name) { return name.empty() || name == "."; }

std::optional<fs::path> without_prefix(const fs::path& path, const fs::path& prefix) {
  auto next = path.begin();
  for (const fs::path& name : prefix) {
    if (stays(name)) continue;
    next = std::find_if_not(next, path.end(), stays);
    if (next == path.end() || *next++ != name) return std::nullopt;
  }
  fs::path rest;
  for (; next != path.end(); ++next) rest /= *next;
  return rest;
}

}  // namespace

Confinement::Confinement(const Path& folder) {
  if (folder.native().find('\0') != std::string::npos) throw InputError("confine: a path cannot hold a NUL");
  root_ = Descriptor(open(folder.c_str(), folder_flags));
  if (!root_) throw file_error(folder, "cannot confine requests to it");
  std::error_code ignored;
  spellings_ = {fs::absolute(folder, ignored), fs::canonical(folder, ignored)};
  std::erase(spellings_, Path());
}

std::optional<fs::path> Confinement::relative_to_folder(const Path& absolute) const {
  for (const Path& spelling : spellings_) {
    if (auto rest = without_prefix(absolute, spelling)) return rest;
  }
  return std::nullopt;
}

std::optional<Confinement::Found> Confinement::find(const Path& path) const {
  if (!root_) return not_found(outside);
  if (path.empty() || path.native().find('\0') != std::string::npos) return not_found(ENOENT);
  if (path.native().size() >= PATH_MAX) return not_found(ENAMETOOLONG);

  std::vector<Descriptor> entered;  // the folders below the root, down to the present one
  Path inside;
  std::vector<std::string> pending;
  const auto follow = [&](const Path& target) {
    const std::optional<Path> rest = target.is_absolute() ? relative_to_folder(target) : target;
    if (!rest) return false;
    if (target.is_absolute()) {
      entered.clear();
      inside.clear();
    }
    add_names(*rest, pending);
    return true;
  };
  if (!follow(path)) return not_found(outside);

  for (std::size_t links = 0;;) {
    std::string name = ".";  // if the names end at a folder
    if (!pending.empty()) {
      name = std::move(pending.back());
      pending.pop_back();
      if (stays(name)) continue;
    }
    if (name == "..") {
      if (entered.empty()) return not_found(outside);
      entered.pop_back();
      inside = inside.parent_path();
      continue;
    }
    const int here = (entered.empty() ? root_ : entered.back()).number();
    struct stat status {};
    if (fstatat(here, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return std::nullopt;
    if (S_ISLNK(status.st_mode)) {
      if (++links > limits::nesting) return not_found(ELOOP);
      std::array<char, PATH_MAX> target{};
      const ssize_t size = readlinkat(here, name.c_str(), target.data(), target.size());
      if (size < 0) return std::nullopt;
      if (!follow(Path(target.data(), target.data() + size))) return not_found(outside);
    } else if (pending.empty()) {
      Descriptor folder(fcntl(here, F_DUPFD_CLOEXEC, 0));
      if (!folder) return std::nullopt;
      return Found{std::move(folder), name, inside / name, status};
    } else {
      if (entered.size() == limits::nesting) return not_found(ENAMETOOLONG);
      Descriptor folder(openat(here, name.c_str(), folder_flags | O_NOFOLLOW));
      if (!folder) return std::nullopt;
      entered.push_back(std::move(folder));
      inside /= name;
    }
  }
}

std::vector<fs::path> Confinement::entries_of(const Path& folder) const {
  const std::optional<Found> found = find(folder);
  if (!found) return {};
  Descriptor opened(
      openat(found->folder.number(), found->name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  const auto close_listing = [](DIR* listing) { closedir(listing); };
  const std::unique_ptr<DIR, decltype(close_listing)> listing(opened ? fdopendir(opened.number()) : nullptr,
                                                              close_listing);
  if (!listing) return {};
  opened.release();  // the listing owns it now
  std::vector<Path> entries;
  while (const dirent* entry = readdir(listing.get())) {
    const Path name = entry->d_name;
    if (name != "." && name != "..") entries.push_back(folder / name);
  }
  return entries;
}

}  // namespace memplan
