#include "input/tasks/task_field.h"

#include <fmt/core.h>

#include "base/errors.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/text.h"

namespace memplan {

TaskField TaskField::operator[](std::string_view key) const {
  if (*this && !holds<Value::Object>()) fail("expected an object of keys");
  const Value* member = *this ? value_->find(key) : nullptr;
  return {member, *source_, std::string(key), member != nullptr ? member->line() : line_};
}

std::vector<TaskField> TaskField::items() const {
  if (!*this) return {};
  const auto* array = value_->get<Value::Array>();
  if (array == nullptr) fail("expected a list");
  if (array->size() > limits::settings) fail(fmt::format("more than the limit of {} items", limits::settings));
  std::vector<TaskField> fields;
  for (const Value& item : *array) fields.push_back({&item, *source_, key_, item.line()});
  return fields;
}

std::vector<TaskField> TaskField::members() const {
  if (!*this) return {};
  const auto* object = value_->get<Value::Object>();
  if (object == nullptr) fail("expected an object of keys");
  if (object->size() > limits::settings) fail(fmt::format("more than the limit of {} keys", limits::settings));
  std::vector<TaskField> fields;
  for (const auto& [name, member] : *object) {
    if (name.find('\0') != std::string::npos) fail("a key holds a NUL");
    fields.push_back({&member, *source_, name, member.line()});
  }
  return fields;
}

std::string TaskField::text() const {
  if (!*this) return {};
  if (holds<Value::Array>() || holds<Value::Object>()) fail("expected text");
  std::string content = plain_text(*value_);
  if (content.find('\0') != std::string::npos) fail("holds a NUL");
  return content;
}

std::int64_t TaskField::count_or(std::int64_t fallback) const {
  if (!*this) return fallback;
  const std::int64_t count = whole_number(word()).value_or(-1);
  if (count < 0 || count > limits::ranks) {
    fail(fmt::format("expected a whole number from 0 to {}, not {}", limits::ranks, quote(text())));
  }
  return count;
}

std::string TaskField::where() const {
  return key_.empty() ? place(*source_, line_) : Entry{.spelling = key_, .source = *source_, .line = line_}.where();
}

void TaskField::fail(const std::string& what) const { throw InputError(where() + ": " + what); }

}  // namespace memplan
