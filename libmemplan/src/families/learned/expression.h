#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/shape.h"
#include "base/value.h"

// The expressions of a learned profile, which docs/contributing/learned-families.md defines.
namespace memplan::learned {

// What an expression comes to. One that makes no sense, such as a sum with null, is `failed`, and so is all made of it.
struct Term {
  enum class Kind : std::uint8_t { failed, null, number, text, tree };

  Term() = default;
  explicit Term(double value) : kind(Kind::number), number(value) {}
  explicit Term(std::string_view value) : kind(Kind::text), text(value) {}
  explicit Term(const Value& value);  // it refers to `value`

  bool is_true() const;
  Value as_value() const;

  Kind kind = Kind::failed;
  double number = 0;
  std::string_view text;
  const Value* tree = nullptr;  // a list or an object
};

// What is known of a tensor even after it is dropped.
struct Geometry {
  Shape shape;
  DType dtype{};
};

// What the names in an expression stand for.
struct Scope {
  std::span<const Term> names;
  std::int64_t layer = -1;
  std::int64_t rows = 0;
  std::int64_t tokens = 0;
  bool padded = false;
  std::string_view attention;
  DType dtype{};
  std::span<const std::optional<Geometry>> tensors;
};

class Expression {
 public:
  Expression() = default;  // true
  // A name that is not in `names` is added. Throws InputError, with no place, for what is no expression.
  Expression(const Value& json, std::vector<std::string>& names);

  Term operator()(const Scope& scope) const;
  bool holds(const Scope& scope) const { return (*this)(scope).is_true(); }
  // Of a literal; empty for anything else.
  std::string_view text() const;
  // Adds the place of each name that it reads.
  void collect_names(std::vector<std::size_t>& found) const;

  struct Operator;

 private:
  const Operator* operator_ = nullptr;
  std::vector<Expression> operands_;
  Value constant_ = true;
  std::optional<std::size_t> name_;
};

}  // namespace memplan::learned
