#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "input/shell/statements.h"
#include "input/shell/variables.h"

namespace memplan {

// A loop in which a script reads its own options. Its arguments are known, so it can be run pass by pass.
struct ArgumentLoop {
  Words head;  // the condition of `while`, or the whole of `for NAME in "$@"`
  std::span<const Statement> body;
  std::size_t length = 0;  // in statements, with its `done`

  bool is_for() const { return head[0].text == "for"; }
  // Whether a `while` makes another pass; nothing if that is unknown.
  std::optional<bool> goes_on(Variables& variables) const;
};

// The one that the statements begin with, if any.
std::optional<ArgumentLoop> argument_loop_at(std::span<const Statement> statements, Variables& variables);

}  // namespace memplan
