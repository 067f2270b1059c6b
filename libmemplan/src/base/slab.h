#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace memplan {

// Recycles memory for objects of one size, so that a walk does not visit the heap for each tensor.
class Slab {
 public:
  explicit Slab(std::size_t object_size)
      : object_size_((object_size + alignof(Link) - 1) / alignof(Link) * alignof(Link)) {}

  void* take() {
    if (free_ == nullptr) grow();
    Link* link = free_;
    free_ = link->next;
    return link;
  }

  void give_back(void* memory) noexcept { free_ = new (memory) Link{free_}; }

 private:
  struct Link {
    Link* next;
  };

  [[gnu::noinline]] void grow() {
    constexpr std::size_t objects = 64;
    std::byte* chunk = chunks_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(objects * object_size_)).get();
    for (std::size_t i = objects; i-- > 0;) give_back(chunk + i * object_size_);
  }

  std::size_t object_size_;
  Link* free_ = nullptr;
  std::vector<std::unique_ptr<std::byte[]>> chunks_;
};

}  // namespace memplan
