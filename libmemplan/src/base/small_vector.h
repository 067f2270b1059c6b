#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include "base/broken.h"

namespace memplan {

// A vector that stays off the heap up to `Inline` elements. It is pinned in place: no copies, no moves.
template <class T, std::uint32_t Inline>
class SmallVector {
 public:
  SmallVector() : data_(reinterpret_cast<T*>(buffer_)) {}
  SmallVector(const SmallVector&) = delete;
  SmallVector& operator=(const SmallVector&) = delete;
  ~SmallVector() {
    clear();
    release();
  }

  int size() const { return static_cast<int>(size_); }
  bool empty() const { return size_ == 0; }
  T& operator[](int index) { return data_[existing(index)]; }
  const T& operator[](int index) const { return data_[existing(index)]; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }

  template <class... Arguments>
  T& emplace_back(Arguments&&... arguments) {
    if (size_ == capacity_) grow();
    T* element = new (data_ + size_) T{std::forward<Arguments>(arguments)...};
    ++size_;
    return *element;
  }

  void clear() {
    std::destroy_n(data_, size_);
    size_ = 0;
  }

 private:
  int existing(int index) const {
    if (static_cast<std::uint32_t>(index) >= size_) broken("an op lacks an input, an output or a saved tensor");
    return index;
  }

  [[gnu::noinline]] void grow() {
    T* larger = std::allocator<T>().allocate(std::size_t{capacity_} * 4);
    std::uninitialized_move_n(data_, size_, larger);
    std::destroy_n(data_, size_);
    release();
    data_ = larger;
    capacity_ *= 4;
  }

  void release() {
    if (capacity_ > Inline) std::allocator<T>().deallocate(data_, capacity_);
  }

  T* data_;
  std::uint32_t size_ = 0;
  std::uint32_t capacity_ = Inline;
  alignas(T) std::byte buffer_[sizeof(T) * Inline];
};

}  // namespace memplan
