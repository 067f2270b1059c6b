#pragma once

#include "spec/job.h"
#include "spec/stack.h"

// What TRL's trainers do with a batch and its logits.
namespace memplan {

inline bool sft_rejects_limit_on_flat_rows(const Stack& stack) { return stack.trl >= Version{1, 0}; }

// trainer/utils.py
inline bool entropy_goes_by_tokens(const Stack& stack) { return stack.trl >= Version{0, 23}; }  // and not by rows
inline bool has_selective_log_softmax(const Stack& stack) { return stack.trl >= Version{0, 15}; }
inline bool shifted_logits_are_copied(const Stack& stack) { return stack.trl < Version{1, 6}; }

// A tool's own switch patches the model, and tells the trainer nothing.
inline bool fuses_preference_loss(const Job& job) {
  return uses_liger(job.training) && !uses_tool(job.training) && job.stack.trl >= Version{0, 25};
}

}  // namespace memplan
