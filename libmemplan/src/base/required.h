#pragma once

#include <concepts>
#include <utility>

namespace memplan {

// A member that an aggregate's initializer cannot leave out: doing so does not compile.
template <class T>
class Required {
 public:
  template <std::convertible_to<T> Given>
  Required(Given value) : value_(std::move(value)) {}

  const T& operator*() const { return value_; }
  const T* operator->() const { return &value_; }

 private:
  T value_;
};

}  // namespace memplan
