#pragma once

#include <string>
#include <string_view>

#include "arguments.h"

// A command is one file that defines a Command, declared here and listed in dispatch.cpp.
namespace cli {

inline constexpr int exit_ok = 0;
inline constexpr int exit_will_fail = 1;
inline constexpr int exit_bad_input = 2;
inline constexpr int exit_own_fault = 3;
inline constexpr int exit_timed_out = 4;

struct Command {
  std::string_view name;
  std::string_view summary;
  std::string_view help;
  int (*run)(Arguments&);
  bool takes_job = false;            // its help goes on to say how a job is given
  bool limits_each_request = false;  // with --timeout_ms, and not its own run
};

extern const Command estimate_command;
extern const Command check_command;
extern const Command plan_command;
extern const Command explain_command;
extern const Command batch_command;
extern const Command calibrate_command;
extern const Command list_command;
extern const Command schema_command;

// Runs a command line and gives its exit status, or throws Failure with nothing printed. The Python package runs the
// same commands, with a `base` for their requests.
int dispatch(const std::vector<std::string>& words, const memplan_request* base = nullptr);

// Throws if the bytes do not all arrive.
void print(std::string_view text);
// Throws if `path` is a file that holds something, and `mark` is not among its first bytes.
void expect_replaceable(const std::string& path, std::string_view kind, std::string_view mark);
// A JSON string, for a command's options.
std::string json_text(std::string_view text);
// One line on standard error.
void complain(std::string_view message);

}  // namespace cli
