#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/value.h"
#include "input/launch/command.h"

namespace memplan {

// A place in a scheduler's file, which may hold nothing. What is of the wrong type throws InputError, naming the file,
// line and key. It refers to the document and to the file's name.
class TaskField {
 public:
  TaskField(const Value& document, const std::string& source) : TaskField(&document, source, "", document.line()) {}

  explicit operator bool() const { return value_ != nullptr && !value_->is_null(); }
  template <class T>
  bool holds() const {
    return value_ != nullptr && value_->get<T>() != nullptr;
  }

  // These find nothing in a field that holds nothing.
  TaskField operator[](std::string_view key) const;
  std::vector<TaskField> items() const;
  std::vector<TaskField> members() const;
  std::string text() const;
  Word word() const { return {text(), line_}; }
  std::int64_t count_or(std::int64_t fallback) const;

  const std::string& key() const { return key_; }
  const std::string& source() const { return *source_; }
  int line() const { return line_; }
  std::string where() const;
  [[noreturn]] void fail(const std::string& what) const;

 private:
  TaskField(const Value* value, const std::string& source, std::string key, int line)
      : value_(value), source_(&source), key_(std::move(key)), line_(line) {}

  const Value* value_;
  const std::string* source_;
  std::string key_;
  int line_;  // of the nearest field that is there
};

}  // namespace memplan
