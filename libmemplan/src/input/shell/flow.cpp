#include "input/shell/flow.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "input/shell/conditions.h"

namespace memplan {
namespace {

std::optional<bool> truth_of(Status status) {
  if (status == Status::success || status == Status::failure) return status == Status::success;
  return std::nullopt;
}

}  // namespace

bool Flow::is_certain() const {
  return std::ranges::none_of(blocks_, [](const Block& block) { return block.conditional || block.doubtful; });
}

bool Flow::is_in_loop() const { return std::ranges::any_of(blocks_, &Block::is_loop); }

void Flow::open(const Statement& statement) {
  const int line = statement.words[0].line;
  if (blocks_.size() >= 4 * limits::nesting) {
    throw InputError(fmt::format("{}: nested deeper than the limit", place(variables_.script, line)));
  }
  std::optional<bool> runs = true;
  if (statement.after == Statement::After::success && status_ != Status::presumed) runs = truth_of(status_);
  if (statement.after == Statement::After::failure) {
    runs = truth_of(status_) ? std::optional(status_ == Status::failure) : std::nullopt;
  }
  const bool reached = !is_skipping() && runs != false;
  blocks_.push_back({.after = statement.after,
                     .negated = statement.negated,
                     .before = status_,
                     .reached = reached,
                     .conditional = reached && !runs,
                     .taken = !reached,
                     .skipping = !reached});
  if (blocks_.back().conditional) variables_.open_block(line);
}

void Flow::close(Status status) {
  if (blocks_.empty()) return;
  const Block block = std::move(blocks_.back());
  blocks_.pop_back();
  if (block.doubtful) variables_.close_block();
  if (block.conditional) variables_.close_block();
  if (block.negated) {
    status = status == Status::success   ? Status::failure
             : status == Status::failure ? Status::success
                                         : Status::unknown;
  }
  // A later pass of a loop may see other values.
  if (is_in_loop() && truth_of(status)) status = Status::unknown;
  const Status decisive = block.after == Statement::After::success ? Status::failure : Status::success;
  if (!block.reached) {
    status_ = block.before;
  } else if (block.after == Statement::After::anything || truth_of(block.before) || status == decisive) {
    status_ = status;
  } else {
    status_ = block.conditional || status == Status::unknown ? Status::unknown : Status::presumed;
  }
}

void Flow::enter_branch(std::optional<bool> holds, int line) {
  Block& block = blocks_.back();
  block.skipping = block.taken || holds == false;
  if (block.skipping) return;
  block.taken = holds.has_value();
  if (!holds && !std::exchange(block.doubtful, true)) variables_.open_block(line);
}

void Flow::leave_branch() {
  Block& block = blocks_.back();
  if (block.doubtful) variables_.next_branch();
  block.skipping = block.taken;
}

std::optional<bool> Flow::matches_any(const Words& patterns) {
  if (blocks_.back().taken) return false;
  bool known = true;
  for (std::size_t at = 1; at < patterns.size(); ++at) {
    const std::optional<bool> matches = matches_pattern(blocks_.back().subject, patterns[at], variables_);
    if (matches == true) return true;
    known = known && matches.has_value();
  }
  return known ? std::optional(false) : std::nullopt;
}

void Flow::set_loop_variable(const Words& words) {
  const Words values = words.size() == 4 ? variables_.fields(words[3]) : Words{};
  if (values.size() == 1 && values[0].text.find_first_of("{*") == std::string::npos) {
    variables_.set(words[1].text, values);
  } else {
    variables_.forget_names_in(words[1]);
  }
}

bool Flow::follow_keyword(const Statement& statement) {
  const Words& words = statement.words;
  const std::string& keyword = words[0].text;
  const int line = words[0].line;
  const Word unknown{unknown_part(Doubt::computed, keyword), line};
  if (is_listed(keyword, "if case { ( while until for select")) {
    open(statement);
    if (is_skipping() || is_listed(keyword, "if {")) return true;
    if (keyword == "case") {
      blocks_.back().subject = words.size() < 2 || is_in_loop() ? unknown : variables_.text(words[1]);
      return true;
    }
    enter_branch(std::nullopt, line);
    blocks_.back().is_loop = keyword != "(";
    if (is_listed(keyword, "for select") && words.size() > 1) set_loop_variable(words);
  } else if (is_listed(keyword, "fi esac } ) done")) {
    close(truth_of(status_) == false || status_ == Status::unknown ? Status::unknown : Status::presumed);
  } else if (!is_listed(keyword, "then elif else in ;; ;& do")) {
    return false;
  } else if (blocks_.empty() || keyword == "do") {
    return true;
  } else if (keyword == "then") {
    enter_branch(truth_of(status_), line);
  } else if (keyword == "in") {
    enter_branch(matches_any(words), line);
  } else if (keyword == ";&") {  // it runs on into the branches that follow
    if (is_skipping()) return true;
    blocks_.back().subject = unknown;
    blocks_.back().taken = false;
  } else {
    leave_branch();
    if (keyword == "else") enter_branch(true, line);
  }
  return true;
}

}  // namespace memplan
