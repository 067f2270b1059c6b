// Axolotl's `activation_offloading` and `selective_checkpointing`: loaders/model.py, core/builders/base.py and
// core/trainers/mixins/activation_checkpointing.py.
#include "spec/behaviour/checkpointing.h"

#include <algorithm>
#include <string>

#include "base/text.h"
#include "input/recipes/translation.h"
#include "resolve/resolver.h"
#include "tools/axolotl/axolotl.h"
#include "tools/defaults.h"

namespace memplan {
namespace {

constexpr Key offloading_key = "axolotl_offloading";
constexpr Key selective_key = "selective_checkpointing";
constexpr Key reentrancy_key = "gradient_checkpointing_kwargs.use_reentrant";

// Axolotl 0.19, which pins transformers 5.16, checkpoints reentrantly unless it is told not to.
bool loader_defaults_to_reentrant(const Stack& stack) { return stack.transformers < Version{5, 17}; }

// Returns whether it is on.
bool read_selective_rules(Translation& in) {
  const RecipeKey* given = in.recipe.find(selective_key.name());
  const auto* rules = given != nullptr ? given->value.get<Value::Object>() : nullptr;
  if (rules == nullptr) return in.flag(selective_key.name());
  for (const auto& [name, value] : *rules) {
    // These two choose among the layers' attention, of which all is counted.
    const bool counted = name == "save_sliding_window" || name == "recompute_layer_types" ||
                         (name == "save" ? value == Value(Value::Array{Value("attention")}) : is_off(value));
    if (!counted) in.refuse(selective_key.name(), "selective checkpointing with this " + quote(name));
  }
  return true;
}

CheckpointingConflict conflict_in_config(const Resolver& resolver, std::string_view offloading) {
  using enum CheckpointingConflict;
  const bool checkpoints = resolver.job.training.checkpointing != Checkpointing::none;
  if (offloading != "none" && !checkpoints) return axolotl_offloading_alone;
  if (!resolver.settings.flag(selective_key)) return none;
  if (!checkpoints) return axolotl_selective_alone;
  if (resolver.settings.flag(reentrancy_key)) return axolotl_selective_reentrant;
  return offloading == "none" || offloading == "hidden_states" ? none : axolotl_selective_and_offloader;
}

void keep_attention(Resolver& resolver) {
  Job& job = resolver.job;
  job.training.selective_checkpointing = true;
  if (std::ranges::count(job.architecture.sliding_layers, true) == 0) return;
  resolver.notice("not-counted", resolver.where(selective_key) +
                                     ": the attention of sliding layers is counted as kept, which errs high if "
                                     "Axolotl recomputes it");
}

void offload_hidden_states(Resolver& resolver) {
  constexpr std::int64_t most_pooled = 64;
  if (resolver.settings.flag(reentrancy_key))
    return resolver.refuse(offloading_key, "offloading the inputs of reentrant checkpoints");
  Training& training = resolver.job.training;
  training.checkpoint_options.offload = CheckpointOffload::side_stream;
  // A pooled buffer is taken again only for the very same shape, and is never given back.
  if (!resolver.job.batch.alike) training.checkpoint_options.pooled_buffers = most_pooled;
}

// With an adapter the loader has turned checkpointing on, and Trainer, which is told to leave it off, never ends it.
// PEFT's preparation of a quantized model makes it reentrant, and so does `legacy`.
bool adapter_gets_reentrant_checkpoints(const Resolver& resolver, bool legacy) {
  const Job& job = resolver.job;
  return legacy || uses_bitsandbytes(job.weights) || job.training.checkpointing == Checkpointing::reentrant ||
         (!resolver.settings.has(reentrancy_key) && loader_defaults_to_reentrant(job.stack));
}

// Empty if it is modelled.
std::string_view unmodelled_use_of_offloader(const Resolver& resolver, bool legacy) {
  const Job& job = resolver.job;
  const Settings& settings = resolver.settings;
  if (job.lora && adapter_gets_reentrant_checkpoints(resolver, legacy))
    return "unlike `hidden_states`, this offloading of an adapter's reentrant checkpoints";
  if (runs_fsdp(job, 1) || uses_zero3(job)) return "unlike `hidden_states`, this offloading under FSDP1 or ZeRO-3";
  if (resolver.conflicts.double_checkpointing) return "this offloading beside FSDP's own checkpointing";
  if (legacy && !one_stream_offloads_all(job.stack)) return "`legacy` offloading before trl 1.14";
  if (settings.flag("gradient_checkpointing_kwargs.offload") ||
      settings.integer("gradient_checkpointing_kwargs.every_n_layers") > 1)
    return "this offloading beside `offload` or `every_n_layers`";
  return {};
}

void use_offloader_of_trl(Resolver& resolver, bool legacy) {
  if (const std::string_view what = unmodelled_use_of_offloader(resolver, legacy); !what.empty())
    return resolver.refuse(offloading_key, what);
  Training& training = resolver.job.training;
  training.checkpointing = Checkpointing::non_reentrant;
  training.checkpoint_options.by_wrapper = !resolver.job.lora;
  training.checkpoint_options.offloader_has_one_stream = legacy;
  training.trainer.offloads_activations = always;
  training.activation_offloading = true;
}

}  // namespace

void read_axolotl_checkpointing(Translation& in) {
  const std::string kind =
      in.choice("gradient_checkpointing", "true=yes=on=1 false=no=off=0 offload=offload_disk unsloth", "false");
  if (kind == "unsloth") in.refuse("gradient_checkpointing", "Unsloth's offloading of checkpoints");
  in.derive("gradient_checkpointing", kind != "false", "gradient_checkpointing");
  // `disk` is no different: the patch for it waits for a word that the config does not allow.
  const std::string offloading =
      in.choice("activation_offloading", "streamed=true=yes=on=1=disk none=false=no=off=0 legacy hidden_states");
  if (kind == "offload") {
    in.derive(offloading_key, "streamed", "gradient_checkpointing");
  } else if (!offloading.empty()) {
    in.derive(offloading_key, offloading, "activation_offloading");
  }
  if (read_selective_rules(in)) in.derive(selective_key, true, selective_key.name());
}

void resolve_axolotl_checkpointing(Resolver& resolver, bool usually_reentrant) {
  const std::string_view offloading = resolver.settings.text(offloading_key);
  if (offloading == "hidden_states" || resolver.settings.flag(selective_key)) {
    default_reentrant(resolver, false, "Axolotl's default with `hidden_states` or `selective_checkpointing`");
  } else {
    default_reentrant(resolver, usually_reentrant, "Axolotl's default, which is true only under ZeRO-3");
  }
  resolver.conflicts.checkpointing = conflict_in_config(resolver, offloading);
  if (resolver.conflicts.checkpointing != CheckpointingConflict::none) return;
  if (resolver.settings.flag(selective_key)) keep_attention(resolver);
  if (offloading == "none") return;
  if (resolver.uses_trl()) {
    resolver.refuse(offloading_key, "Axolotl's offloading with this trainer");
  } else if (resolver.job.architecture.learned) {
    resolver.refuse(offloading_key, "Axolotl's offloading for a learned family");
  } else if (offloading == "hidden_states") {
    offload_hidden_states(resolver);
  } else {
    use_offloader_of_trl(resolver, offloading == "legacy");
  }
}

}  // namespace memplan
