// Axolotl's Muon among ranks. Matrices of one shape go in batches, one for each rank to orthogonalize, and up to three
// batches are under way at once.
#include <algorithm>
#include <deque>

#include "base/errors.h"
#include "optim/algorithms.h"
#include "optim/newton_schulz.h"

namespace memplan {
namespace {

// One batch's way through the step. It pauses at each exchange with the other ranks.
class MuonBatch {
 public:
  MuonBatch(Process& process, const Trained& first, std::int64_t missing, std::int64_t size)
      : process_(process), first_(first), size_(size) {
    constexpr std::int64_t padded_lists = 3;  // of weights, gradients and momenta
    for (std::int64_t i = 0; i < padded_lists * missing; ++i)
      padding_.push_back(first_.like(process_, "batch_padding"));
    if (first_.dtype != DType::bfloat16) momenta_ = one_for_each("momentum_bf16");
    if (is_cut_across_ranks()) {
      received_ = one_for_each("received_shard");
      return;
    }
    // It reads the momentum where it lies, or its copy in bf16.
    matrix_ = orthogonalized(process_, first_, OptimizerImplementation::batched);
    if (size_ > 1) momenta_ = one_for_each("gathered_update");
  }

  // Returns whether there is more to do.
  bool resume() {
    if (received_.empty()) return false;
    Trained whole = first_;
    whole.shape = first_.whole->shape;
    const Tensor joined = whole.like(process_, DType::bfloat16, "whole_momentum");
    matrix_ = orthogonalized(process_, whole, OptimizerImplementation::batched);
    received_.clear();
    return true;
  }

 private:
  bool is_cut_across_ranks() const { return first_.distributed && first_.shape.rank() == 2; }

  std::vector<Tensor> one_for_each(const char* what) const {
    std::vector<Tensor> tensors;
    for (std::int64_t i = 0; i < size_; ++i) tensors.push_back(first_.like(process_, DType::bfloat16, what));
    return tensors;
  }

  Process& process_;
  const Trained& first_;
  std::int64_t size_;
  std::vector<Tensor> padding_;
  std::vector<Tensor> momenta_;
  std::vector<Tensor> received_;
  Tensor matrix_;
};

class BatchedMuon : public Algorithm {
 public:
  BatchedMuon(Process& process, const Optimizer& settings) : Algorithm(process), ranks_(settings.ranks) {}

  std::vector<DType> moments_of(const Trained& tensor) const override {
    return std::vector<DType>(is_matrix(tensor) ? 1 : 2, tensor.dtype);
  }

  void add_state(const Trained& tensor) override {
    for (const DType dtype : moments_of(tensor)) keep(tensor.like(process(), dtype, "moment"));
  }

  void step(const TrainedGroup& tensors, bool first) override {
    for (const TrainedGroup& alike : matrices_by_shape(tensors)) step_matrices(alike, first);
    for (const bool at_an_end : {false, true}) {
      TrainedGroup group;
      for (const Trained* tensor : tensors) {
        if (!is_matrix(*tensor) && is_at_an_end(*tensor) == at_an_end) group.push_back(tensor);
      }
      step_by_adamw(group, first);
    }
    while (!running_.empty()) resume_from(0);
  }

 private:
  static bool is_at_an_end(const Trained& tensor) {
    return tensor.whole != nullptr && axolotl_takes_for_embedding(*tensor.whole);
  }
  static bool is_matrix(const Trained& tensor) { return tensor.shape.rank() >= 2 && !is_at_an_end(tensor); }

  static std::vector<TrainedGroup> matrices_by_shape(const TrainedGroup& tensors) {
    std::vector<TrainedGroup> groups;
    for (const Trained* tensor : tensors) {
      if (!is_matrix(*tensor)) continue;
      const auto alike = std::ranges::find_if(groups, [&](const TrainedGroup& group) {
        return group[0]->whole->shape == tensor->whole->shape && group[0]->dtype == tensor->dtype;
      });
      (alike == groups.end() ? groups.emplace_back() : *alike).push_back(tensor);
    }
    return groups;
  }

  void step_matrices(const TrainedGroup& alike, bool first) {
    const Trained& model = *alike[0];
    const bool is_stack = model.distributed && model.shape.rank() > 2;  // each rank has whole matrices of it
    if (model.distributed && !is_stack && model.whole->shape[0] % ranks_ != 0) {
      throw Unsupported("optim",
                        "Axolotl's Muon needs the rows of " + name_of(*model.whole) + " to divide among the ranks");
    }
    for (std::int64_t start = 0; start < std::ssize(alike); start += ranks_) {
      const std::int64_t count = std::min(ranks_, std::ssize(alike) - start);
      for (std::int64_t i = start; first && i < start + count; ++i) add_state(*alike[static_cast<std::size_t>(i)]);
      for (std::int64_t task = 0; task < (is_stack ? count : 1); ++task) {
        const Trained& tensor = *alike[static_cast<std::size_t>(start + task)];
        running_.push_front(
            std::make_unique<MuonBatch>(process(), tensor, is_stack ? 0 : ranks_ - count, is_stack ? 1 : ranks_));
        resume_from(1);
      }
    }
  }

  // Compiled, but for three `foreach` calls whose results are alive together.
  void step_by_adamw(const TrainedGroup& group, bool first) {
    for (const Trained* tensor : group) {
      if (first) add_state(*tensor);
    }
    {
      std::vector<Tensor> held;
      for (const char* what : {"squared_gradient", "denominator", "update"}) {
        for (const Trained* tensor : group) held.push_back(tensor->like(process(), what));
      }
    }
    if (!group.empty()) resume_from(0);
  }

  // The newest batch comes first.
  void resume_from(std::size_t first) {
    for (std::size_t i = first; i < running_.size(); ++i) {
      if (!running_[i]->resume()) running_[i].reset();
    }
    std::erase(running_, nullptr);
  }

  std::int64_t ranks_;
  std::deque<std::unique_ptr<MuonBatch>> running_;
};

}  // namespace

std::unique_ptr<Algorithm> make_batched_muon(Process& process, const Optimizer& settings) {
  return std::make_unique<BatchedMuon>(process, settings);
}

}  // namespace memplan
