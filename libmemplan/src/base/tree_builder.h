#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/value.h"

namespace memplan {

// Builds a Value from a parser's events, and keeps it within the limits on nesting and size.
class TreeBuilder {
 public:
  TreeBuilder(const std::string& source, std::vector<std::string>* warnings) : source_(source), warnings_(warnings) {}

  bool expects_key() const;
  void key(std::string name, int line);
  void add(Value value, int line);
  // `container` is an empty array or object. What `close` returns is then added, or not, by the caller.
  void open(Value container, int line);
  Value close();
  // Counts a tree that is about to be copied against the limits.
  void count_copy(const Value& value, int line);

  Value take() { return std::move(root_); }
  [[noreturn]] void fail(int line, const std::string& what) const;

 private:
  struct Open {
    Value container;
    bool has_key = false;
  };

  void count(std::size_t depth, std::size_t bytes, int line);
  void count_tree(const Value& value, std::size_t depth, int line);
  void drop_repeated_keys(Value::Object& object) const;

  const std::string& source_;
  std::vector<std::string>* warnings_;
  std::vector<Open> open_;
  Value root_;
  std::size_t values_ = 0;
  std::size_t copied_bytes_ = 0;
};

}  // namespace memplan
