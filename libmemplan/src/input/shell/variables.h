#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "input/launch/command.h"

namespace memplan {

// A shell's variables, and the expansion of words that name them. One that the script does not set is looked up in
// memplan's own environment, which the script would inherit.
class Variables {
 public:
  struct Variable {
    Words items;  // one, unless it is an array
    bool exported = false;
  };

  explicit Variables(const Environment& inherited) : inherited_(inherited) {}

  std::string script;  // $0, which names it in messages too
  Words arguments;     // $1 and on
  bool inherits = true;
  bool counts_arguments = false;  // in a loop over them: `$#` is known, and one past the last is empty

  std::optional<Variable> find(std::string_view name) const;
  void set(const std::string& name, Words items);
  void set_unknown(const std::string& name, int line);
  void mark_exported(const std::string& name, int line);
  void unset(const std::string& name);
  // For `read`, `let` and loops, which give variables values that only running would tell.
  void forget_names_in(const Word& word);
  // For an assignment to a name that only running would tell.
  void forget_all(int line);
  // Returns the variable's name, and moves `at` past its assignment; or nothing if there is none there.
  std::optional<std::string> assign(const Words& words, std::size_t& at);
  // `export`, `local` and the like, at word `at`.
  void declare(const Words& words, std::size_t at);
  // The exported variables that a launch can read.
  NamedWords environment() const;

  // What is set in a branch holds within it, and is unknown after its block, since the branch may not be taken.
  void open_block(int line);
  void next_branch();
  void close_block();

  // A word as written, expanded and split into fields.
  Words fields(const Word& written);
  // The same without splitting, as in an assignment.
  Word text(const Word& written);

  // Counts work against the limit on what a script may expand to.
  void spend(std::size_t bytes, int line);

 private:
  struct Block {
    std::map<std::string, std::optional<Variable>> before;
    std::map<std::string, Variable> after;  // as the branches so far left them
  };

  Variable& change(const std::string& name);

  Environment inherited_;
  std::map<std::string, Variable, std::less<>> variables_;
  std::vector<Block> blocks_;
  std::size_t spent_ = 0;
};

// The length of the variable's name that `text` starts with.
std::size_t name_length(std::string_view text);

}  // namespace memplan
