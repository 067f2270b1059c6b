#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "input/launch/command.h"

namespace memplan {

// A simple command with its words as written, less redirections. A word that opens or closes a block (`if`, `then`,
// `{`, `(`, `;;`) is a statement of its own, and `name()` is given as `function name`. An array's assignment is the
// word "NAME=(", its items, and ")". The patterns of a branch of `case` follow the word `in`.
struct Statement {
  enum class After : std::uint8_t { anything, success, failure };  // of the statement before: `;`, `&&`, `||`

  Words words;
  After after = After::anything;
  bool negated = false;
  bool in_background = false;
  Words outputs;  // the files that it is redirected to
};

// Throws InputError for a quote or bracket that is never closed. A `fixed_line` is given to every word.
std::vector<Statement> split_statements(std::string_view text, const std::string& source, int fixed_line = 0);

// Just past the quoted text, escape, expansion or unknown part that begins at `at`, or else past that one character.
// npos if it is never closed.
std::size_t end_of_piece(std::string_view text, std::size_t at, std::size_t depth = 0);

}  // namespace memplan
