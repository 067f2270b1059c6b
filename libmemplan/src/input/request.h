#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/value.h"

namespace memplan {

// What the user gave, in layers that remember where each value came from. Later layers override earlier ones.
// Every method throws InputError on bad input.
class Request {
 public:
  // A file of any known kind, recognised by its content.
  void add_file(const std::filesystem::path& path);
  // An object of settings; `source` names it in messages. Nested objects merge, and null removes a key.
  void add_settings(const Value& settings, const std::string& source);
  // memplan's own `--key value` flag: an unknown key is an error, not a warning.
  void add_flag(const std::string& key, const std::string& text);
  // A launch command, already split into words.
  void add_command(const std::vector<std::string>& words);
};

}  // namespace memplan
