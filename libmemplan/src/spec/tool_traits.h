#pragma once

#include <string_view>

namespace memplan {

class CausalLm;
struct Job;

// What a tool such as Axolotl does to the model that it hands to its trainer. Each tool's folder in tools/ has its own.
struct ToolTraits {
  std::string_view name;                                               // empty: the job has no tool
  void (*before_adapters)(const Job& job, CausalLm& model) = nullptr;  // may be null
  void (*before_training)(const Job& job, CausalLm& model) = nullptr;  // may be null
  bool widens_for_fsdp2 = true;                                        // as accelerate does
  bool wraps_fsdp2_itself = false;     // it checkpoints whole layers from outside, and leaves all else to the root
  bool builds_own_reference = false;   // whatever the release of TRL would do
  bool loads_spare_reference = false;  // without adapters, even for a trainer that takes none
  bool checkpoints_by_transformers = false;  // and so takes `offload` and `every_n_layers`
  bool quantizes_experts_if_asked = false;
  bool has_large_imports = false;
  bool has_own_offloading = false;         // it reads `axolotl_offloading`
  bool has_own_loop = false;               // with no Trainer: it calls `fully_shard` itself, and opens no autocast
  bool keeps_last_gradients = false;       // a list in its loop holds each step's until the next step has its own
  bool weighs_labelled_tokens = false;     // its DFT and EAFT first copy out the logits that have a label
  bool leaves_liger_to_trainer = false;    // so evaluation may make no logits
  bool names_zero_presets = false;         // `deepspeed` is a word such as "zero2_offload", and not a file
  bool counts_ranks_by_variables = false;  // NPROC_PER_NODE and NNODES; and it wants no card to spare
  bool takes_unsloth = false;              // it reads `use_unsloth` and `use_unsloth_gc`
  // Not empty: it loads the checkpoint's dtype and widens what it trains, unless this key of its own is set.
  std::string_view pure_half_key;
};

}  // namespace memplan
