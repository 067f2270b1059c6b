#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace memplan {

// A JSON-like tree whose nodes remember their line. It keeps the JSON and YAML libraries' headers, which are slow
// to compile, out of every file but their readers and writer.
class Value {
 public:
  using Array = std::vector<Value>;
  using Member = std::pair<std::string, Value>;
  using Object = std::vector<Member>;  // in the order written

  Value() = default;
  Value(bool value) : data_(value) {}
  template <std::integral Integer>
  Value(Integer value) : data_(static_cast<std::int64_t>(value)) {}
  Value(double value) : data_(value) {}
  Value(std::string value) : data_(std::move(value)) {}
  Value(std::string_view value) : data_(std::string(value)) {}
  Value(const char* value) : data_(std::string(value)) {}
  Value(Array value) : data_(std::move(value)) {}
  Value(Object value) : data_(std::move(value)) {}

  // libstdc++ 12's variant crashes if its copy constructor runs out of memory; its assignment is sound.
  Value(const Value& other) { *this = other; }
  Value(Value&&) noexcept = default;
  Value& operator=(const Value&) = default;
  Value& operator=(Value&&) noexcept = default;

  bool is_null() const { return data_.index() == 0; }
  // The content if it is a T (bool, std::int64_t, double, std::string, Array or Object), or else null.
  template <class T>
  const T* get() const {
    return std::get_if<T>(&data_);
  }
  template <class T>
  T* get() {
    return std::get_if<T>(&data_);
  }

  // An object's member, or null if there is none or this is no object.
  const Value* find(std::string_view key) const;
  // An object's member, added if it is missing. Any other value first becomes an empty object.
  Value& operator[](std::string_view key);

  int line() const { return line_; }  // from 1; 0 if unknown
  void set_line(int line) { line_ = line; }

  friend bool operator==(const Value& a, const Value& b) { return a.data_ == b.data_; }

 private:
  std::variant<std::monostate, bool, std::int64_t, double, std::string, Array, Object> data_;
  int line_ = 0;
};

}  // namespace memplan
