#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>

#include "base/broken.h"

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
  constexpr std::int64_t operator[](int index) const { return sizes_[existing(index)]; }
  constexpr std::int64_t& operator[](int index) { return sizes_[existing(index)]; }
  constexpr const std::int64_t* begin() const { return sizes_.data(); }
  constexpr const std::int64_t* end() const { return sizes_.data() + rank_; }

  constexpr std::int64_t numel() const { return sizes_[0] * sizes_[1] * sizes_[2] * sizes_[3] * sizes_[4] * sizes_[5]; }

  // The strides of a tensor of this shape whose last axis moves fastest.
  constexpr Shape contiguous_strides() const {
    Shape strides;
    strides.rank_ = rank_;
#pragma GCC unroll 5
    for (int i = max_rank - 1; i > 0; --i) strides.sizes_[i - 1] = strides.sizes_[i] * sizes_[i];
    return strides;
  }

  constexpr void push_back(std::int64_t size) {
    if (rank_ == max_rank) broken("a tensor has too many axes");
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
    std::int64_t difference = a.rank_ ^ b.rank_;
#pragma GCC unroll 6
    for (int i = 0; i < max_rank; ++i) difference |= a.sizes_[i] ^ b.sizes_[i];
    return difference == 0;
  }

 private:
  constexpr int existing(int index) const {
    if (static_cast<unsigned>(axis(index)) >= static_cast<unsigned>(rank_)) broken("a tensor lacks an axis");
    return axis(index);
  }

  // Those past the rank are 1, so that the most frequent loops need not ask for it.
  std::array<std::int64_t, max_rank> sizes_{1, 1, 1, 1, 1, 1};
  int rank_ = 0;
};

}  // namespace memplan
