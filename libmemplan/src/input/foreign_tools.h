#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/value.h"

// Training tools that memplan does not follow. Their files and commands share enough words with Trainer's to be taken
// for a job of its, so they are recognised first. A new one is a row in the table of foreign_tools.cpp.
namespace memplan {

class Request;
struct Command;

// What gives such a tool away.
struct ForeignSign {
  std::string_view tool;
  std::string key;  // or the word of a command
  int line = 0;
};

std::optional<ForeignSign> foreign_sign_in(const Value& document);
// The command is unwrapped. Its options count only if it is a launcher's.
std::optional<ForeignSign> foreign_sign_in(const Command& command);
// Of a TOML file, only plain keys in plain tables are read.
std::optional<ForeignSign> foreign_sign_in_toml(std::string_view text);

void refuse_foreign(const ForeignSign& sign, const std::string& source, Request& request);

}  // namespace memplan
