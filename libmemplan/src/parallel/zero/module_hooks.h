#pragma once

#include <deque>
#include <span>
#include <unordered_map>

#include "nn/causal_lm.h"
#include "parallel/zero/coordinator.h"

namespace memplan {

// Stage 3's four hooks on every module, which tell the coordinator as each begins and ends, forward and backward.
class ModuleHooks {
 public:
  // Partitions the model's parameters.
  ModuleHooks(const Job& job, CausalLm& model, Coordinator& coordinator);

  Coordinator::Weight& weight_of(const Parameter& parameter) const { return *weights_.at(&parameter); }
  void enter_model();
  void leave_model(Outputs& outputs);
  // A weight that is read outside its module is gathered, and from then on counts as the whole model's.
  void borrow(const Parameter& parameter);

 private:
  class Hooks : public Wrapper {
   public:
    explicit Hooks(Coordinator& coordinator) : coordinator_(coordinator) {}
    void enter(Inputs& inputs) override;
    void leave(std::span<Tensor> outputs) override;

    Coordinator::Unit unit;
    bool sees_input = true;  // the hooks miss one that is passed by keyword
    // Each call of a module lets the coordinator prefetch, so modules that the walk treats as functions get hooks too.
    Hooks* next = nullptr;    // runs right after this one
    Hooks* closes = nullptr;  // ends with this one

   private:
    void begin_backward() { coordinator_.fetch(unit, false); }
    void end_backward() { coordinator_.release(unit, false); }

    Coordinator& coordinator_;
  };

  Hooks& add_hooks() { return hooks_.emplace_back(coordinator_); }
  void install(Module& module);
  Hooks& install_product(Linear& layer);

  const Job& job_;
  CausalLm& model_;
  Coordinator& coordinator_;
  std::unordered_map<const Parameter*, Coordinator::Weight*> weights_;
  std::deque<Hooks> hooks_;
  Hooks& root_;
  Hooks& peft_model_;
  Hooks& decoder_;
};

}  // namespace memplan
