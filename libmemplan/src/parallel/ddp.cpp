#include "parallel/ddp.h"

#include <algorithm>
#include <deque>
#include <limits>

#include "parallel/buckets.h"
#include "spec/behaviour/models.h"
#include "torch/views.h"

namespace memplan {
namespace {

// DistributedDataParallel keeps a second copy of every gradient, in buckets. Unless it must look for unused parameters,
// it starts with one, and makes them anew in the order in which the first backward pass gave the gradients.
class DataParallelRanks : public Distribution {
 public:
  using Distribution::Distribution;

  void prepare() override {
    std::vector<Tensor> all;
    std::vector<Tensor> trained;
    for (const Parameter* parameter : model().parameters()) {
      all.push_back(parameter->value);
      if (!parameter->trained) continue;
      if (!job().parallelism.ddp.find_unused_parameters && !job().images && model().in_tower(*parameter->owner)) {
        process().raise(FaultKind::ddp_unused_parameters, parameter->owner->path());
      }
      trained.push_back(parameter->value);
      parameter->value.after_accumulating(Hook::of<&Watch::ready>(&watches_.emplace_back(Watch{this, parameter})));
    }
    broadcast_coalesced(all);
    constexpr Bytes unlimited = std::numeric_limits<Bytes>::max();
    settled_ = job().parallelism.ddp.find_unused_parameters;
    settled_ ? make_buckets(trained, MiB, cap()) : make_buckets(trained, unlimited, unlimited);
  }

  bool ranks_step_alike() const override { return true; }

  Outputs call(const TokenBatch& batch, const Forward& body) override {
    if (!settled_ && !ready_order_.empty() && process().grad_enabled) {
      make_buckets(ready_order_, MiB, cap());
      ready_order_.clear();
      settled_ = true;
    }
    Outputs outputs = Distribution::call(batch, body);
    if (job().parallelism.ddp.find_unused_parameters && outputs.logits && process().grad_enabled) {
      const Scoped label(process().label, {model().head().scope(), Category::logits});
      const Tensor original = outputs.logits;
      outputs.logits = clone(original);  // so that it can tell which outputs were used
      const std::vector<Tensor> of_images = outputs.of_images;
      for (Tensor& output : outputs.of_images) output = clone(output);
      if (returns_cache_as_tuples(job().stack)) {
        const auto category = categorized(process(), Category::attention);
        const std::vector<Tensor> originals = outputs.cache;
        for (Tensor& cached : outputs.cache) cached = clone(cached);
      }
    }
    return outputs;
  }

  // Even images leave out a tower's layers past the one that LLaVA reads, and those that a reentrant checkpoint cuts
  // off. A learned family may have weights that get no gradient anywhere.
  void backward(const Tensor& loss) override {
    Distribution::backward(loss);
    const bool learned = job().architecture.learned.has_value();
    if ((!job().images && !learned) || job().parallelism.ddp.find_unused_parameters) return;
    for (const Watch& watch : watches_) {
      const Module& owner = *watch.parameter->owner;
      if (!watch.parameter->value.grad() && (learned || model().in_tower(owner))) {
        return process().raise(FaultKind::ddp_unused_parameters, owner.path());
      }
    }
  }

 private:
  struct Watch {
    DataParallelRanks* ddp;
    const Parameter* parameter;

    void ready() const {
      if (!ddp->settled_ && ddp->syncs_gradients) ddp->ready_order_.push_back(parameter->value);
    }
  };

  Bytes cap() const { return job().parallelism.ddp.bucket_cap_mb * MiB; }

  void make_buckets(const std::vector<Tensor>& tensors, Bytes first_limit, Bytes limit) {
    const Scoped label(process().label, {0, Category::communication});
    buckets_.clear();
    for (const Bucket& bucket : fill_buckets(tensors, first_limit, limit)) {
      buckets_.push_back(empty(process(), {bucket.numel}, bucket.dtype, Place::card0, "gradient_bucket"));
    }
  }

  bool settled_ = false;
  std::deque<Watch> watches_;
  std::vector<Tensor> ready_order_;
  std::vector<Tensor> buckets_;
};

}  // namespace

std::unique_ptr<Distribution> make_ddp(const Job& job, CausalLm& model) {
  return std::make_unique<DataParallelRanks>(job, model);
}

}  // namespace memplan
