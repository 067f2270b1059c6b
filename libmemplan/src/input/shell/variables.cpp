#include "input/shell/variables.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace memplan {

std::size_t name_length(std::string_view text) {
  if (text.empty() || (text[0] >= '0' && text[0] <= '9')) return 0;
  return std::min(text.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"),
                  text.size());
}

std::optional<Variables::Variable> Variables::find(std::string_view name) const {
  if (const auto found = variables_.find(name); found != variables_.end()) return found->second;
  const std::optional<std::string> value = inherits ? inherited_.variable(name) : std::nullopt;
  return value ? std::optional(Variable{{{*value}}, true}) : std::nullopt;
}

Variables::Variable& Variables::change(const std::string& name) {
  const std::optional<Variable> old = find(name);
  if (old) {
    for (const Word& item : old->items) spend(item.text.size() + sizeof(Word), item.line);
  }
  if (!blocks_.empty()) blocks_.back().before.emplace(name, old);
  return variables_[name] = old.value_or(Variable{});
}

void Variables::set(const std::string& name, Words items) { change(name).items = std::move(items); }

void Variables::set_unknown(const std::string& name, int line) {
  set(name, {{unknown_part(Doubt::computed, "$" + name), line}});
}

void Variables::forget_all(int line) {
  for (const auto& [name, variable] : variables_) set_unknown(name, line);
}

void Variables::mark_exported(const std::string& name, int line) {
  Variable& variable = change(name);
  variable.exported = true;
  if (!variable.items.empty() && variable.items[0].line == 0) variable.items[0].line = line;
}

void Variables::unset(const std::string& name) { change(name) = {}; }

NamedWords Variables::environment() const {
  NamedWords exported;
  for (const auto& [name, variable] : variables_) {
    if (variable.exported && !variable.items.empty()) exported.emplace(name, variable.items[0]);
  }
  return exported;
}

void Variables::open_block(int line) {
  if (blocks_.size() >= limits::nesting) {
    throw InputError(fmt::format("{}: nested deeper than the limit of {}", place(script, line), limits::nesting));
  }
  blocks_.emplace_back();
}

void Variables::next_branch() {
  if (blocks_.empty()) return;
  Block& block = blocks_.back();
  for (auto& [name, old] : std::exchange(block.before, {})) {
    Variable& now = variables_[name];
    const auto same_text = [](const Word& a, const Word& b) { return a.text == b.text; };
    if (!old || old->exported != now.exported || !std::ranges::equal(old->items, now.items, same_text)) {
      now.exported = now.exported || block.after[name].exported;
      block.after[name] = now;
    }
    if (old) {
      now = std::move(*old);
    } else {
      variables_.erase(name);
    }
  }
}

void Variables::close_block() {
  if (blocks_.empty()) return;
  next_branch();
  const Block block = std::move(blocks_.back());
  blocks_.pop_back();
  for (const auto& [name, variable] : block.after) {
    spend(name.size() + sizeof(Variable), 0);
    set_unknown(name, variable.items.empty() ? 0 : variable.items[0].line);
    if (variable.exported) mark_exported(name, 0);
  }
}

void Variables::spend(std::size_t bytes, int line) {
  spent_ += bytes + 1;
  if (spent_ > limits::json_bytes) {
    throw InputError(
        fmt::format("{}: expands to more than the limit of {} MiB", place(script, line), limits::json_bytes >> 20));
  }
}

}  // namespace memplan
