#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "nn/causal_lm.h"
#include "optim/optimizer.h"

namespace memplan {

// How one model is laid over the cards and driven: what `accelerator.prepare` returns. This class is one card's way,
// and each way of splitting the work overrides what it does differently.
class Distribution {
 public:
  Distribution(const Job& job, CausalLm& model)
      : job_(job), model_(model), optimizer_(model.process(), job.optimizer) {}
  Distribution(const Distribution&) = delete;
  Distribution& operator=(const Distribution&) = delete;
  virtual ~Distribution() = default;

  const Job& job() const { return job_; }
  CausalLm& model() const { return model_; }

  // In Trainer's constructor.
  virtual void place();
  // At the start of training.
  virtual void prepare() {}
  // Called just before `prepare`. Under sharding the optimizer is made later, and this only notes what it would see.
  void construct_optimizer();
  // Trainer multiplies the batch by the cards that it means to use.
  virtual std::int64_t batch_multiple() const { return 1; }
  // For a model that is only evaluated, such as DPO's reference: called in place of `place` and `prepare`.
  virtual void prepare_reference() { place(); }

  // `model(**batch)`: runs `body` as the model's forward pass, within all that wraps it.
  using Forward = std::function<Outputs(CausalLm&, const TokenBatch&)>;
  virtual Outputs call(const TokenBatch& batch, const Forward& body);
  // A weight as code outside its module gets it: a fused loss reading the head.
  virtual Tensor borrow(Parameter& parameter);

  // `unwrap_model_for_generation`: within `body`, `call` is the forward pass that `generate` makes.
  virtual void while_generating(const std::function<void()>& body);
  // Makes each weight whole in turn, as they are sent to an engine.
  virtual void gather_each_weight() {}
  // The same with all at once, where a model with adapters is merged that way.
  virtual void with_all_weights(const std::function<void()>& body) { body(); }

  // Runs a loss that reads the head's weight and never calls the head.
  using FusedLoss = std::function<Tensor(const Tensor& hidden, const Tensor& weight)>;
  Tensor with_head(const Tensor& hidden, const FusedLoss& loss);

  // Whether every rank's steps allocate the same, and saving needs nothing that they leave behind.
  virtual bool ranks_step_alike() const { return false; }

  // Off under `no_sync`.
  bool syncs_gradients = true;
  virtual void backward(const Tensor& loss);
  // Clips, updates and drops the gradients.
  virtual void step();
  // Frees the gradients that FSDP1's `step` leaves until the model's next use, or that a tool's loop has kept.
  virtual void drop_stale_gradients() { last_gradients_.clear(); }
  // Writes a checkpoint.
  virtual void save(const Saving& saving);
  // Reading one. A run that resumes reads the weights before `prepare`, unless they are to be sharded.
  virtual void read_weights();
  virtual void read_optimizer();
  virtual void read_best_model() { read_weights(); }

 protected:
  Process& process() const { return model_.process(); }

  OptimizerState& optimizer() { return optimizer_; }

  // A reference model's wrapper makes streams of its own, which start here.
  static constexpr Stream reference_streams = 8;

  virtual std::optional<DType> autocast() const { return job().training.autocast; }
  // Whether the forward pass runs under the autocast of its caller, where others set their own or turn it off.
  virtual bool keeps_outer_autocast() const { return false; }
  virtual std::vector<Trained> trained();
  // The same before any has a gradient.
  std::vector<Trained> trainable() const;
  virtual std::vector<Tensor> gradients() const;
  virtual void zero_grad();
  virtual bool unscales_fp16() const { return false; }

 private:
  void check_adagrad_state(const std::vector<Trained>& tensors) const;

  const Job& job_;
  CausalLm& model_;
  OptimizerState optimizer_;
  std::vector<Tensor> last_gradients_;
  bool generating_ = false;
  bool constructed_on_half_ = false;  // the optimizer was shown 16-bit parameters
};

std::unique_ptr<Distribution> distribute(const Job& job, CausalLm& model);

}  // namespace memplan
