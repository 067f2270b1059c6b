#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "input/shell/statements.h"
#include "input/shell/variables.h"

namespace memplan {

// How a statement ends. An ordinary command is `presumed` to succeed before `&&`, and is unknown as a condition.
enum class Status : std::uint8_t { success, failure, presumed, unknown };

// Decides which of a script's statements run. One that might run is followed too, but what it sets is later unknown.
class Flow {
 public:
  explicit Flow(Variables& variables) : variables_(variables) {}

  // Follows a word that opens, divides or closes a block. False for any other statement.
  bool follow_keyword(const Statement& statement);

  // Calls `run`, which returns a Status, unless the statement cannot be reached.
  template <class Run>
  void follow(const Statement& statement, Run run) {
    open(statement);
    close(is_skipping() ? Status::unknown : run());
  }

  // For a function or script that ends before its blocks do.
  std::size_t depth() const { return blocks_.size(); }
  void close_down_to(std::size_t depth) {
    while (blocks_.size() > depth) close(Status::unknown);
  }

  bool is_skipping() const { return !blocks_.empty() && blocks_.back().skipping; }
  // Whatever runs now runs for certain, and in the script's own shell.
  bool is_certain() const;
  bool is_in_loop() const;

 private:
  struct Block {
    Statement::After after = Statement::After::anything;
    bool negated = false;
    Status before = Status::presumed;
    bool reached = true;
    bool conditional = false;  // it may not run at all
    bool doubtful = false;     // it is not known which of its branches run
    bool taken = false;        // no later branch can run
    bool skipping = false;
    bool is_loop = false;
    Word subject;  // of `case`
  };

  void open(const Statement& statement);
  void close(Status status);
  void enter_branch(std::optional<bool> holds, int line);
  void leave_branch();
  std::optional<bool> matches_any(const Words& patterns);
  void set_loop_variable(const Words& words);

  Variables& variables_;
  std::vector<Block> blocks_;
  Status status_ = Status::presumed;
};

}  // namespace memplan
