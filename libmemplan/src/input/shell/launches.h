#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "input/launch/command.h"

namespace memplan {

// The commands of a script that may start a job, and the files that the script writes before them.
class Launches {
 public:
  // An unwrapped command. It may be a launch, write files, or be neither.
  void add(Command command);
  void add_written(const Command& context, const Word& file);
  // The last command goes on beside those that follow, or beside itself in a loop.
  void run_in_background(bool in_loop);
  bool empty() const { return launches_.empty(); }

  // Throws if a tool was run for something other than training, as by `swift infer`.
  void reject_other_use() const;

  // Adds a notice if the script has written this file by now.
  void check_unwritten(const std::filesystem::path& file, Request& request) const;

  // Reads the likeliest launch, with notices of what that answer leaves out.
  void read_job(Request& request) const;

 private:
  struct Launch {
    Command command;
    int likelihood = 0;
    std::size_t written_before = 0;
    bool beside_earlier = false;  // one of which still runs in the background
    bool beside_itself = false;
    std::size_t installs_before = 0;
  };
  struct Written {
    std::filesystem::path path;  // empty if it may be any file
    std::string where;
  };

  void add_files_written_by(const Command& command);
  bool report_written(const std::filesystem::path& file, std::size_t among, Request& request) const;
  void report_rival(const Launch& job, Request& request) const;

  std::vector<Launch> launches_;
  std::vector<Command> installs_;  // by pip
  std::optional<Command> server_;  // of vLLM, for the job to generate with
  std::optional<Command> other_use_;
  std::vector<Written> written_;
  bool last_is_launch_ = false;
  bool one_runs_on_ = false;
};

}  // namespace memplan
