#pragma once

#include <deque>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "optim/trained.h"
#include "spec/job.h"

namespace memplan {

// What one family of optimizers keeps, and takes for a step.
class Algorithm {
 public:
  explicit Algorithm(Process& process) : process_(process) {}
  Algorithm(const Algorithm&) = delete;
  Algorithm& operator=(const Algorithm&) = delete;
  virtual ~Algorithm() = default;

  virtual std::vector<DType> moments_of(const Trained& tensor) const = 0;
  virtual void add_state(const Trained& tensor) = 0;
  // All the tensors, in the order of Trainer's groups. The first step makes the state.
  virtual void step(const TrainedGroup& tensors, bool first) = 0;

  std::vector<Tensor>& state() { return state_; }

 protected:
  Process& process() const { return process_; }
  void keep(Tensor tensor) { state_.push_back(std::move(tensor)); }

 private:
  Process& process_;
  std::vector<Tensor> state_;
};

// An optimizer's state, and the temporaries of each step.
class OptimizerState {
 public:
  OptimizerState(Process& process, const Optimizer& settings);

  // The constructor of the real one: Adagrad makes its state there, and the others at their first step.
  void construct(Module& model);
  void step(std::span<const Trained> tensors);
  // `load_state_dict`: the state is made, or replaced while the old one is still alive.
  void load(std::span<const Trained> tensors);
  // The state that lies on a card, as a checkpoint's file holds it.
  std::vector<Tensor> copy_to_host() const;
  // What `load_state_dict` copies before it loads: bitsandbytes' whole file, which lies in `place`.
  std::vector<Tensor> copy_before_loading(Place place) const;
  // The dtypes of the buffers, each as large as the tensor, that it keeps for one.
  std::vector<DType> moments_of(const Trained& tensor) const { return algorithm_->moments_of(tensor); }

 private:
  // A parameter's own optimizer, which steps as soon as its gradient is complete.
  struct OwnStep {
    OptimizerState* state;
    Parameter* parameter;
    bool has_state = false;

    void take();
  };

  void step_within_backward(Module& model);
  std::vector<Tensor> copy_to(Place place) const;

  Process& process_;
  Optimizer settings_;
  std::unique_ptr<Algorithm> algorithm_;
  bool has_state_ = false;
  std::deque<OwnStep> own_steps_;
};

}  // namespace memplan
