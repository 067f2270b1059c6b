#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"

struct stat;

namespace memplan {

class Confinement;
class Descriptor;

struct ProgramRun {
  enum class End : std::uint8_t { succeeded, failed, timed_out, printed_too_much };
  End end = End::failed;
  std::string output;
};

// The library's only way to files, variables and other programs, so that one class decides what a request may reach.
// A context owns one, and its catalog and requests hold copies. tests/cli/test_environment.py finds ways around it.
// A confined one has no variables, runs and writes nothing, and finds no file outside its confinement.
class Environment {
 public:
  using Path = std::filesystem::path;

  struct Options {
    bool inherits_variables = true;  // false: none is set, though a program that is run gets the process's
    std::shared_ptr<const Confinement> confinement;
    // Named by the library's caller and not by a request, so they may be pipes, and lie outside the confinement.
    std::vector<Path> trusted_paths;
  };

  Environment() = default;
  explicit Environment(Options options) : options_(std::move(options)) {}

  bool is_confined() const { return options_.confinement != nullptr; }
  // For the operator's own profiles and hub cache, which may lie anywhere. It still has no variables.
  Environment unconfined() const;
  // For a path that the library's caller names. It may then be a pipe, unless this is confined.
  Environment allowing_pipe(const Path& path) const;
  // With files that a notebook writes before it launches its job. They hide those on the disk.
  Environment with_files(const std::map<std::string, std::string>& contents) const;

  std::optional<std::string> variable(std::string_view name) const;
  // The path with a leading "~" replaced by HOME.
  Path expand_home(std::string_view path) const;

  // A path that cannot be examined counts as missing.
  bool exists(const Path& path) const;
  bool is_file(const Path& path) const;  // a regular one, so not a pipe
  bool is_folder(const Path& path) const;
  bool is_same_file(const Path& one, const Path& other) const;
  std::uintmax_t file_size(const Path& path) const;  // 0 unless it is a regular file
  std::filesystem::file_time_type last_written(const Path& path) const;
  Path canonical(const Path& path) const;
  std::vector<Path> entries_of(const Path& folder) const;
  // At any depth, and sorted. Throws std::system_error if a folder cannot be read.
  std::vector<Path> files_below(const Path& folder) const;

  // A regular file's bytes; of one with more than `most`, only a few more. Throws InputError if there is no such file.
  std::string read_bytes(const Path& path, std::size_t most) const;
  // Its content, as decode_text gives it. Throws InputError also if it is too large or not text.
  std::string read_text(const Path& path) const;
  // For a file or pipe that the caller names, and that may be too large to hold. Opening and reading throw InputError.
  std::unique_ptr<std::istream> open(const Path& path) const;
  // Replaces the file whole or not at all. Throws InputError unless all of it is written.
  void write_text(const Path& path, std::string_view text) const;

  // Runs a program on the PATH, and kills it at either limit. Throws std::system_error if it cannot be started.
  ProgramRun run(std::vector<std::string> words, std::chrono::seconds time_limit, std::size_t output_limit) const;
  Bytes physical_memory() const;

 private:
  bool trusts(const Path& path) const;
  const std::string* written(const Path& path) const;
  std::optional<struct stat> status_of(const Path& path) const;
  Descriptor open_file(const Path& path) const;
  void expect_unconfined(std::string_view what) const;

  Options options_;
  std::shared_ptr<const std::map<Path, std::string>> written_;
};

}  // namespace memplan
