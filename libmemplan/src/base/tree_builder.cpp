#include "base/tree_builder.h"

#include <fmt/core.h>

#include <string_view>
#include <unordered_map>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace memplan {

bool TreeBuilder::expects_key() const {
  return !open_.empty() && open_.back().container.get<Value::Object>() != nullptr && !open_.back().has_key;
}

void TreeBuilder::key(std::string name, int line) {
  Value::Member& member = open_.back().container.get<Value::Object>()->emplace_back();
  member.first = std::move(name);
  member.second.set_line(line);
  open_.back().has_key = true;
}

void TreeBuilder::add(Value value, int line) {
  count(open_.size(), 0, line);
  value.set_line(line);
  if (open_.empty()) {
    root_ = std::move(value);
  } else if (auto* array = open_.back().container.get<Value::Array>()) {
    array->push_back(std::move(value));
  } else {
    if (expects_key()) fail(line, "a key must be plain text");
    Value& member = open_.back().container.get<Value::Object>()->back().second;
    value.set_line(member.line());
    member = std::move(value);
    open_.back().has_key = false;
  }
}

void TreeBuilder::open(Value container, int line) {
  count(open_.size() + 1, 0, line);
  container.set_line(line);
  open_.push_back({std::move(container)});
}

Value TreeBuilder::close() {
  Value container = std::move(open_.back().container);
  open_.pop_back();
  if (auto* object = container.get<Value::Object>()) drop_repeated_keys(*object);
  return container;
}

void TreeBuilder::count_copy(const Value& value, int line) { count_tree(value, open_.size(), line); }

void TreeBuilder::fail(int line, const std::string& what) const {
  throw InputError(fmt::format("{}: {}", place(source_, line), what));
}

void TreeBuilder::count(std::size_t depth, std::size_t bytes, int line) {
  if (depth > limits::nesting) fail(line, fmt::format("nested deeper than the limit of {} levels", limits::nesting));
  if (++values_ > limits::values) fail(line, fmt::format("more than the limit of {} values", limits::values));
  copied_bytes_ += bytes;
  if (copied_bytes_ > limits::json_bytes) {
    fail(line, fmt::format("aliases expand past the limit of {} MiB", limits::json_bytes >> 20));
  }
}

void TreeBuilder::count_tree(const Value& value, std::size_t depth, int line) {
  const auto* text = value.get<std::string>();
  count(depth, text != nullptr ? text->size() : 0, line);
  if (const auto* array = value.get<Value::Array>()) {
    for (const Value& item : *array) count_tree(item, depth + 1, line);
  } else if (const auto* object = value.get<Value::Object>()) {
    for (const auto& [name, member] : *object) {
      copied_bytes_ += name.size();
      count_tree(member, depth + 1, line);
    }
  }
}

void TreeBuilder::drop_repeated_keys(Value::Object& object) const {
  if (object.size() < 2) return;
  std::unordered_map<std::string_view, const Value*> seen(2 * object.size());
  std::vector<bool> repeated(object.size());
  for (std::size_t i = 0; i < object.size(); ++i) {
    const auto& [name, value] = object[i];
    const auto [first, is_new] = seen.emplace(name, &value);
    if (is_new || name == "<<") continue;  // YAML's merge key may repeat
    const std::string what =
        fmt::format("duplicate key {}, first given on line {}", quote(name), first->second->line());
    if (*first->second != value) fail(value.line(), what + " with another value");
    if (warnings_ != nullptr) warnings_->push_back(fmt::format("{}: {}", place(source_, value.line()), what));
    repeated[i] = true;
  }
  if (seen.size() == object.size()) return;
  Value::Object unique;
  for (std::size_t i = 0; i < object.size(); ++i) {
    if (!repeated[i]) unique.push_back(std::move(object[i]));
  }
  object = std::move(unique);
}

}  // namespace memplan
