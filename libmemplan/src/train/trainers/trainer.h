#pragma once

#include <memory>

#include "train/parallel/distribution.h"

namespace memplan {

// What a trainer class does with a batch. This one is `transformers.Trainer`; TRL's override what they change.
class Trainer {
 public:
  explicit Trainer(Distribution& model) : model_(model) {}
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  virtual ~Trainer() = default;

  // On the card. `rows` is the batch size as the user counts it.
  virtual TokenBatch collate(std::int64_t rows);
  // The loss, with whatever else the trainer still holds when it has it.
  virtual Outputs compute_loss(const TokenBatch& batch);

 protected:
  Distribution& model() const { return model_; }
  Process& process() const { return model_.model().process(); }
  const Job& job() const { return process().job(); }

 private:
  Distribution& model_;
};

// The trainer's constructor, once the model is loaded and prepared.
std::unique_ptr<Trainer> make_trainer(Distribution& model);

}  // namespace memplan
