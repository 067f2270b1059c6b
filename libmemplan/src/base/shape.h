#pragma once

#include <array>
#include <cassert>
#include <cstdint>
#include <initializer_list>

namespace memplan {

// A tensor's sizes, or its strides. A negative index counts from the end, as in Python.
class Shape {
 public:
  static constexpr int max_rank = 6;

  constexpr Shape() = default;
  constexpr Shape(std::initializer_list<std::int64_t> sizes) {
    for (const std::int64_t size : sizes) push_back(size);
  }

  constexpr int rank() const { return rank_; }
  constexpr int axis(int index) const { return index < 0 ? index + rank_ : index; }
  constexpr std::int64_t operator[](int index) const { return sizes_[axis(index)]; }
  constexpr std::int64_t& operator[](int index) { return sizes_[axis(index)]; }
  constexpr const std::int64_t* begin() const { return sizes_.data(); }
  constexpr const std::int64_t* end() const { return sizes_.data() + rank_; }

  constexpr std::int64_t numel() const {
    std::int64_t count = 1;
    for (const std::int64_t size : *this) count *= size;
    return count;
  }

  constexpr void push_back(std::int64_t size) {
    assert(rank_ < max_rank);
    sizes_[rank_++] = size;
  }

  // A copy with one size replaced.
  constexpr Shape with(int index, std::int64_t size) const {
    Shape result = *this;
    result[index] = size;
    return result;
  }

  constexpr Shape without(int index) const {
    Shape result;
    for (int i = 0; i < rank_; ++i) {
      if (i != axis(index)) result.push_back(sizes_[i]);
    }
    return result;
  }

  // A copy with a new axis, which then stands at `index`.
  constexpr Shape inserted(int index, std::int64_t size) const {
    const int at = index < 0 ? index + rank_ + 1 : index;
    Shape result;
    for (int i = 0; i <= rank_; ++i) result.push_back(i == at ? size : sizes_[i < at ? i : i - 1]);
    return result;
  }

  friend constexpr bool operator==(const Shape& a, const Shape& b) {
    if (a.rank_ != b.rank_) return false;
    for (int i = 0; i < a.rank_; ++i) {
      if (a.sizes_[i] != b.sizes_[i]) return false;
    }
    return true;
  }

 private:
  std::array<std::int64_t, max_rank> sizes_{};
  int rank_ = 0;
};

}  // namespace memplan
