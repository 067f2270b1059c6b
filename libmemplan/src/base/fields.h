#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "base/value.h"

namespace memplan {

// An object of a profile, none of whose fields has a default. Each method throws InputError, naming file, line and key.
// It refers to the object.
class Fields {
 public:
  Fields(const Value& object, std::string file, std::string prefix = {})
      : object_(object), file_(std::move(file)), prefix_(std::move(prefix)) {}

  const std::string& file() const { return file_; }
  const Value::Object& members() const { return *object_.get<Value::Object>(); }
  // Rejects any other key.
  void allow(const std::vector<std::string_view>& keys) const;

  bool has(std::string_view key) const { return object_.find(key) != nullptr; }
  const Value& value(std::string_view key) const;
  template <class T>
  bool holds(std::string_view key) const {
    return value(key).get<T>() != nullptr;
  }
  // `kind` completes "must be".
  template <class T>
  const T& get(std::string_view key, std::string_view kind) const {
    if (!holds<T>(key)) fail(key, "must be " + std::string(kind));
    return *value(key).get<T>();
  }
  bool flag(std::string_view key) const { return get<bool>(key, "true or false"); }
  double number(std::string_view key) const;
  std::int64_t count(std::string_view key, std::int64_t most, std::int64_t least = 1) const;
  const std::string& text(std::string_view key) const;  // not empty
  std::vector<std::string> names(std::string_view key) const;
  Fields object(std::string_view key) const;

  // What `word`, which stands under `key`, means.
  template <class T>
  T meaning(std::string_view key, std::string_view word,
            std::initializer_list<std::pair<std::string_view, T>> meanings) const {
    std::vector<std::string> known;
    for (const auto& [name, meant] : meanings) {
      if (name == word) return meant;
      known.emplace_back(name);
    }
    fail_to_choose(key, word, known);
  }
  template <class T>
  T choice(std::string_view key, std::initializer_list<std::pair<std::string_view, T>> meanings) const {
    return meaning(key, plain_text(value(key)), meanings);
  }

  [[noreturn]] void fail(std::string_view key, const std::string& what) const;
  [[noreturn]] void fail_to_choose(std::string_view key, std::string_view word,
                                   const std::vector<std::string>& known) const;

 private:
  const Value& object_;
  std::string file_;
  std::string prefix_;
};

}  // namespace memplan
