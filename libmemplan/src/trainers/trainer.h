#pragma once

#include <cstdint>
#include <memory>

#include "parallel/distribution.h"

namespace memplan {

// What a trainer class does with a batch. This one is `transformers.Trainer`; TRL's override what they change.
class Trainer {
 public:
  explicit Trainer(Distribution& model) : model_(model) {}
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  virtual ~Trainer() = default;

  // What its constructor does with the model.
  virtual void set_up() { model_.place(); }
  // On the card. `rows` is the batch size as the user counts it.
  virtual TokenBatch collate(std::int64_t rows);
  // The loss, with whatever else the trainer still holds when it has it.
  virtual Outputs compute_loss(const TokenBatch& batch);

  // The first half of `training_step`.
  Tensor training_loss(const TokenBatch& batch);

 protected:
  Distribution& model() const { return model_; }
  Process& process() const { return model_.model().process(); }
  const Job& job() const { return model_.job(); }
  // What a loss's tensors are reported as.
  Scoped<Label> as_logits() const { return {process().label, {model_.model().head().scope(), Category::logits}}; }

  // Whether Liger's fused loss stands in for the head, in this pass.
  bool skips_logits() const;

 private:
  bool builds_cache() const;

  Distribution& model_;
  Tensor offloaded_graph_;  // the offloader holds a node of the last batch, and so its leaves, until the next backward
};

// `model(input_ids, attention_mask)`, with no labels.
Outputs predict_logits(Distribution& model, const TokenBatch& batch, bool use_cache = false);

// The trainer's constructor, once the model is loaded and prepared.
std::unique_ptr<Trainer> make_trainer(Distribution& model);

}  // namespace memplan
