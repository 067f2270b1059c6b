#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "library.h"

namespace cli {

// The words after the command's name. A command takes out its own options, and the rest describe the job.
class Arguments {
 public:
  // A request starts as a copy of `base`, if that is not null.
  Arguments(std::vector<std::string> words, const memplan_request* base);

  bool take_switch(std::string_view name);
  // `--name VALUE` or `--name=VALUE`. If it is given twice, take_option gives the last.
  std::vector<std::string> take_options(std::string_view name);
  std::optional<std::string> take_option(std::string_view name);
  // The first word that is left, which must be there and be no flag.
  std::string take_operand(std::string_view what);
  bool has_operand() const;
  // From --format and --json.
  std::string take_format();
  // From --timeout_ms; 0 without it.
  std::int64_t take_timeout_ms();
  // From --profiles, --confine, --timeout_ms if that is still there, and the environment.
  Owned<memplan_context> take_context();
  // The same for a worker, whose requests must not reach the pipes that its command line names.
  Owned<memplan_context> take_workers_context();
  // For what the operator gives a worker: it is neither confined nor timed.
  Owned<memplan_context> operators_context() const;
  // From all that is left: files, then the launch command after `--`, then flags.
  Owned<memplan_request> take_request(const memplan_context& context);
  void expect_no_more() const;

 private:
  std::string trusted_paths(bool confined) const;
  Owned<memplan_context> take_context_trusting(const std::string& paths);

  std::vector<std::string> words_;
  const memplan_request* base_;
  std::optional<std::vector<std::string>> launch_command_;
};

// The value of an option, which must be a whole number from 1 to `most`.
std::int64_t count_in(const std::string& value, std::string_view option, std::int64_t most);

}  // namespace cli
