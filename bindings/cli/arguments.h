#pragma once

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
  // From --profiles and the environment.
  Owned<memplan_context> take_context();
  // From all that is left: files, then the launch command after `--`, then flags.
  Owned<memplan_request> take_request(const memplan_context& context);
  void expect_no_more() const;

 private:
  std::vector<std::string> words_;
  const memplan_request* base_;
  std::optional<std::vector<std::string>> launch_command_;
};

}  // namespace cli
