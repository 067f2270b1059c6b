#pragma once

#include "spec/job.h"
#include "spec/stack.h"

// What TRL's trainers do with a batch and its logits.
namespace memplan {

// SFTTrainer.compute_loss
inline bool sft_logs_accuracy(const Stack& stack) { return stack.trl >= Version{0, 15}; }
inline bool sft_logs_entropy(const Stack& stack) { return stack.trl >= Version{0, 22}; }
inline bool sft_shifts_before_entropy(const Stack& stack) { return stack.trl >= Version{1, 3}; }
inline bool sft_asks_liger_to_skip_logits(const Stack& stack) { return stack.trl >= Version{0, 29}; }

// Earlier releases, and CPO and ORPO, put a limit of their own in the place of None.
inline bool no_length_means_no_limit(const Stack& stack, TrainerKind trainer) {
  if (trainer == TrainerKind::sft) return stack.trl >= Version{0, 15};
  if (trainer == TrainerKind::dpo) return stack.trl >= Version{0, 12};
  return trainer != TrainerKind::cpo && trainer != TrainerKind::orpo;
}
inline bool dpo_cuts_prompt_and_completion(const Stack& stack) {
  return stack.trl >= Version{0, 12} && stack.trl < Version{0, 29};
}
inline bool cpo_cuts_prompts(const Stack& stack) { return stack.trl < Version{0, 28}; }  // and ORPO
inline bool sft_rejects_limit_on_flat_rows(const Stack& stack) { return stack.trl >= Version{1, 0}; }

// trainer/utils.py
inline bool entropy_goes_by_tokens(const Stack& stack) { return stack.trl >= Version{0, 23}; }  // and not by rows
inline bool has_selective_log_softmax(const Stack& stack) { return stack.trl >= Version{0, 15}; }
inline bool shifted_logits_are_copied(const Stack& stack) { return stack.trl < Version{1, 6}; }

// DPOTrainer. It was written anew for 0.29: the logits of both models live until the loss is returned.
inline bool dpo_holds_logits(const Stack& stack) { return stack.trl >= Version{0, 29}; }
inline bool dpo_averages_completion_logits(const Stack& stack) { return stack.trl >= Version{0, 12}; }
inline bool dpo_slices_logits(const Stack& stack) { return stack.trl < Version{0, 14} || dpo_holds_logits(stack); }
inline bool dpo_asks_for_hidden_states(const Stack& stack) {
  return stack.trl >= Version{0, 19} && !dpo_holds_logits(stack);
}
// A tool's own switch patches the model, and tells the trainer nothing.
inline bool fuses_preference_loss(const Job& job) {
  return job.training.liger && job.training.tool == TrainingTool::none && job.stack.trl >= Version{0, 25};
}

// KTOTrainer took DPO's new form later, a piece at a time.
inline bool kto_holds_logits(const Stack& stack) { return stack.trl >= Version{1, 6}; }
inline bool kto_rejects_lone_rows(const Stack& stack) { return stack.trl >= Version{0, 12}; }

// In its new form a trainer loads its reference from the checkpoint; before, it copied the model.
inline bool loads_reference(const Stack& stack, TrainerKind trainer) {
  return trainer == TrainerKind::kto ? stack.trl >= Version{1, 2} : dpo_holds_logits(stack);
}
inline bool precomputing_hashes_weights(const Stack& stack, TrainerKind trainer) {
  return trainer == TrainerKind::kto ? stack.trl >= Version{1, 4} : dpo_holds_logits(stack);
}
inline bool fsdp_shards_reference(const Stack& stack, TrainerKind trainer) {
  return stack.trl >= (trainer == TrainerKind::kto ? Version{1, 3} : Version{0, 16});
}

inline bool trl_asks_for_router_loss(const Stack& stack, TrainerKind trainer) {
  return stack.trl >= Version{1, trainer == TrainerKind::sft ? 7 : 8};
}

inline bool reward_trainer_joins_answers(const Stack& stack) { return stack.trl >= Version{0, 24}; }

inline bool trl_forces_reentrant_for_zero3_adapters(const Stack& stack, TrainerKind trainer) {
  switch (trainer) {
    case TrainerKind::sft: return stack.trl >= Version{0, 28};
    case TrainerKind::dpo:
    case TrainerKind::kto:
    case TrainerKind::reward: return stack.trl >= Version{1, 9};
    default: return false;
  }
}

inline bool offloads_activations(const Stack& stack, TrainerKind trainer) {
  switch (trainer) {
    case TrainerKind::sft: return stack.trl >= Version{0, 18};
    case TrainerKind::reward: return reward_trainer_joins_answers(stack);
    case TrainerKind::dpo: return dpo_holds_logits(stack);
    case TrainerKind::kto: return kto_holds_logits(stack);
    default: return false;
  }
}

}  // namespace memplan
