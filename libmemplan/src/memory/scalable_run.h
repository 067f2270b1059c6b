#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "memory/caching_allocator.h"
#include "memory/recording.h"

namespace memplan {

// A batch beside the one that was walked.
struct BatchScale {
  double width = 1;
  double labels = 1;  // for each token
};

// One card's run, to be replayed for any number of steps on batches of any width. Walking them would take too long, so
// each tensor is scaled by the power of the width, and of the labels, that other walks show it to go with.
class ScalableRun {
  // What alike tensors have in common.
  struct Scaling {
    Bytes bytes = 0;
    Stream stream = 0;
    std::uint8_t width_quarters = 0;  // its powers, in quarters
    std::uint8_t label_quarters = 0;
  };

  struct Op {
    AllocationId slot = 0;
    std::uint32_t event = 0;
    std::uint32_t scaling = 0;  // of an allocation
    EventKind kind{};
  };

  using Ops = std::vector<Op>;

 public:
  // How much narrower, or barer of labels, those other walks' batches are.
  static constexpr double probe_share = 0.75;

  // `barer` is null if no tensor depends on the labels.
  ScalableRun(const Recording& full, const Recording& narrower, const Recording* barer, int device,
              const AllocatorOptions& options);

  std::size_t batches_in_a_step() const { return batches_in_a_step_; }
  std::size_t walked_steps() const { return steps_.size(); }
  std::size_t events_in_a_step() const { return steps_.back().size(); }

  // The allocator's state in one run. It starts before the first step.
  class Replay {
   public:
    // An elastic limit rises wherever the run would fail.
    Replay(const ScalableRun& run, Limit limit, bool elastic);

    // These return false if an allocation fails. The run is then over.
    bool step(std::span<const BatchScale> batches);
    bool pause(BatchScale batch) { return apply(run_->pause_, {&batch, 1}); }  // to evaluate and save

    Bytes limit() const { return allocator_.limit() + run_->small_pools_; }
    std::size_t failed_event() const { return failed_event_; }

   private:
    friend class ScalableRun;
    struct Held {
      BlockId block = no_block;
      AllocationId owner = 0;
    };
    bool apply(const Ops& ops, std::span<const BatchScale> batches);
    void scale_to(BatchScale batch);

    const ScalableRun* run_;
    CachingAllocator allocator_;
    std::vector<CachingAllocator::Order> orders_;  // for each scaling, in the present batch
    std::vector<Held> blocks_;
    AllocationId allocations_ = 0;
    std::size_t steps_done_ = 0;
    std::size_t ops_done_ = 0;
    bool has_failed_ = false;
    std::size_t failed_event_ = 0;
  };

 private:
  // For each tensor that these operations do not both make and end, the last of them that concerns it.
  static std::pair<Ops, Ops> taken_over_and_left(const Ops& ops);

  AllocatorOptions options_;
  std::vector<Scaling> scalings_;
  Ops start_;
  std::vector<Ops> steps_;  // the last stands for all later ones
  Ops pause_;
  // What the last step takes over from the one before, and its like among what it leaves.
  std::vector<std::pair<AllocationId, AllocationId>> handed_on_;
  std::size_t batches_in_a_step_ = 1;
  std::size_t slots_ = 0;
  Bytes small_pools_ = 0;  // what the tensors that are left out reserve
};

}  // namespace memplan
