#pragma once

#include <vector>

#include "model/batch.h"
#include "model/linear.h"

namespace memplan {

// What a model returns. Each may be `None`.
struct Outputs {
  Tensor loss;
  Tensor logits;
  Tensor hidden;  // the final norm's output
  std::vector<Tensor> cache;
};

// `AutoModelForCausalLM`. Its parameters have no data until it is loaded.
class CausalLm : public Module {
 public:
  CausalLm(Process& process, const Architecture& architecture);

  // The decoder alone: `model.model(...)`.
  Outputs decode(const TokenBatch& batch, bool use_cache);
  // With the logits, and the loss if the batch has labels.
  Outputs predict(const TokenBatch& batch, bool use_cache);

  const Architecture& architecture() const { return architecture_; }
  Embedding& embedding() const { return *embedding_; }
  const std::vector<Module*>& layers() const { return layers_; }
  Module& final_norm() const { return *final_norm_; }
  Linear& head() const { return *head_; }

  // `gradient_checkpointing_enable`
  void enable_checkpointing(Checkpointing kind);

 private:
  const Architecture& architecture_;
  Module* decoder_;
  Embedding* embedding_;
  std::vector<Module*> layers_;
  Module* final_norm_;
  Linear* head_;
  bool checkpointed_ = false;
};

}  // namespace memplan
