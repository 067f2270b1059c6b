#include "trainers/evaluation.h"

#include <algorithm>
#include <cstdint>

#include "base/errors.h"
#include "base/limits.h"
#include "torch/ops.h"

namespace memplan {
namespace {

// Of a long run of batches only the first two and the last two are walked: those between differ only in what is kept.
constexpr std::int64_t walked_at_each_end = 2;

// Calls `step(i)` for the ends of 0 to `count`, and `skip(n)` for the `n` between them.
template <class Step, class Skip>
void walk_ends(std::int64_t count, Step step, Skip skip) {
  for (std::int64_t i = 0; i < count; ++i) {
    if (const std::int64_t between = count - 2 * walked_at_each_end; i == walked_at_each_end && between > 0) {
      skip(between);
      i += between;
    }
    step(i);
  }
}

// `EvalLoopContainer.add`: the old rows, the new ones and their join are all alive at once.
void append(Tensor& kept, const Tensor& rows) { kept = kept ? cat(kept, rows, 0, "kept_logits") : rows; }

// As after `more` rows have been appended.
void grow(Tensor& kept, std::int64_t more) {
  if (!kept) return;
  if (kept.size(0) + more > limits::kept_logits_bytes / (kept.bytes() / kept.size(0))) {
    throw Unsupported("eval_rows", "the logits that compute_metrics keeps are past memplan's limit of " +
                                       std::to_string(limits::kept_logits_bytes >> 40) + " TiB");
  }
  const Shape shape = kept.shape().with(0, kept.size(0) + more);
  const DType dtype = kept.dtype();
  const Place place = kept.place();
  Process& process = kept.process();
  kept = {};
  kept = empty(process, shape, dtype, place, "kept_logits");
}

class EvaluationLoop {
 public:
  EvaluationLoop(const Job& job, Process& process, Trainer& trainer, const Evaluation& settings)
      : process_(process),
        trainer_(trainer),
        settings_(settings),
        ranks_(job.parallelism.mesh.data_ranks()),
        dataset_rows_(settings.dataset_rows > 0 ? settings.dataset_rows : walked_at_each_end * settings.rows * ranks_) {
  }

  void run() {
    const std::int64_t batches = ceil_div(dataset_rows_, settings_.rows * ranks_);
    const std::int64_t period = settings_.accumulation_steps > 0 ? settings_.accumulation_steps : batches;
    walk_ends(
        ceil_div(batches, period),
        [&](std::int64_t i) { run_between_moves(i * period, std::min(period, batches - i * period)); },
        [&](std::int64_t skipped) { grow(on_host_, skipped * period * rows_a_batch_); });
  }

 private:
  void run_between_moves(std::int64_t first, std::int64_t count) {
    walk_ends(
        count, [&](std::int64_t i) { step(first + i); },
        [&](std::int64_t skipped) { grow(on_card_, skipped * rows_a_batch_); });
    move_to_host();
    if (count != settings_.accumulation_steps) return;
    latest_ = {};
    process_.empty_cache();
  }

  void step(std::int64_t index) {
    // Several ranks fill their last batches up; one alone does not.
    const std::int64_t left = dataset_rows_ - index * settings_.rows;
    BatchShape shape = trainer_.longest_batch(ranks_ > 1 ? settings_.rows : std::min(settings_.rows, left));
    shape.padded = settings_.padded;
    shape.fill = settings_.fill;
    shape.length = settings_.length;
    const TokenBatch batch = trainer_.collate(shape);
    Tensor logits = trainer_.compute_loss(batch).logits;
    if (!settings_.keeps_logits || !logits) return;
    const auto category = categorized(process_, Category::logits);
    latest_ = std::move(logits);
    if (ranks_ > 1) {
      process_.synchronize();
      const Shape gathered = latest_.shape().with(0, latest_.size(0) * ranks_);
      latest_ = empty_beside(latest_, gathered, latest_.dtype(), "gathered_logits");
    }
    if (index == 0) rows_a_batch_ = latest_.size(0);
    append(on_card_, latest_);
  }

  // NumPy has no bf16.
  void move_to_host() {
    if (!on_card_) return;
    const auto category = categorized(process_, Category::logits);
    Tensor arrays = to(on_card_, Place::host);
    if (arrays.dtype() == DType::bfloat16) arrays = to(arrays, DType::float32);
    arrays.relabel(Category::logits, "kept_logits");
    append(on_host_, arrays);
    on_card_ = {};
  }

  Process& process_;
  Trainer& trainer_;
  const Evaluation& settings_;
  std::int64_t ranks_;
  std::int64_t dataset_rows_;
  std::int64_t rows_a_batch_ = 0;  // of logits, from all ranks
  Tensor latest_;                  // the loop's variable holds a batch's logits through the next forward pass
  Tensor on_card_;
  Tensor on_host_;
};

}  // namespace

void evaluate(const Job& job, Process& process, Trainer& trainer, const Evaluation& settings) {
  process.begin(Phase::evaluate);
  const auto grad_mode = no_grad(process);
  const Scoped eval_mode(process.training, false);
  EvaluationLoop(job, process, trainer, settings).run();
  process.synchronize();
}

}  // namespace memplan
