#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "input/system/descriptor.h"

namespace memplan {

// The files that a confined request may reach: those under one folder, or none.
//
// A path is followed one name at a time from the open folder, and the system is never left to follow a link or "..".
// So nothing outside is even examined, and a link that is swapped in meanwhile leads nowhere.
class Confinement {
 public:
  using Path = std::filesystem::path;

  struct Found {
    Descriptor folder;  // that holds it
    std::string name;   // in that folder; no link
    Path inside;        // from the confinement's folder, without links
    struct stat status {};
  };

  Confinement() = default;
  // Throws InputError unless it is a folder.
  explicit Confinement(const Path& folder);

  // A relative path starts at the folder. With nothing, errno says why: `outside` for a path that leaves the folder.
  std::optional<Found> find(const Path& path) const;
  static constexpr int outside = EXDEV;

  // None if it is outside, or cannot be read.
  std::vector<Path> entries_of(const Path& folder) const;
  bool has_folder() const { return static_cast<bool>(root_); }

 private:
  std::optional<Path> relative_to_folder(const Path& absolute) const;

  Descriptor root_;
  std::vector<Path> spellings_;  // of the folder: as it was given, and without links
};

}  // namespace memplan
