// What only mixtures of experts, hybrids and multimodal wrappers need resolved.
#include "spec/mixture.h"

#include <string>

#include "resolve/resolver.h"
#include "spec/behaviour/experts.h"
#include "spec/behaviour/liger.h"

namespace memplan {
namespace {

bool experts_stored_apart(Resolver& resolver) {
  if (resolver.settings.has("experts_checkpoint")) return resolver.settings.text("experts_checkpoint") == "split";
  resolver.assume("experts_checkpoint", "split", "as published and as saved, so loading fuses the experts in memory");
  return true;
}

void resolve_experts(Resolver& resolver, const MixtureOfExperts& mixture) {
  Training& training = resolver.job.training;
  const bool fused = experts_are_fused(resolver.stack);
  const bool has_choice = fused && mixture.kind != MixtureKind::llama4;
  if (!has_choice) {
    resolver.reaches_nothing(resolver.settings.find("experts_implementation"),
                             "this model, in this transformers, has one way to compute its experts");
    training.experts = Experts::eager;
  } else if (training.experts == Experts::library_default) {
    const bool grouped = experts_default_to_grouped_mm(resolver.stack);
    training.experts = grouped ? Experts::grouped_mm : Experts::eager;
    resolver.assume("experts_implementation", grouped ? "grouped_mm" : "eager",
                    grouped ? "the default; with it no size depends on how tokens are routed" : "the default");
  }
  if (training.experts == Experts::eager && mixture.kind != MixtureKind::llama4) {
    resolver.assume("routing", "even", "each expert is taken to get as many tokens as any other");
  }
  if (fused && mixture.once_modules) resolver.job.weights.experts_stored_apart = experts_stored_apart(resolver);
  if (uses_liger(training) && fused && resolver.job.architecture.family.is_patched("liger", KernelPart::experts) &&
      !liger_has_fused_experts(resolver.stack)) {
    resolver.refuse("use_liger_kernel", "Liger before 0.8 on fused experts");
  }
}

// A TRL trainer that has the setting overrides the config.
bool has_router_loss(const Resolver& resolver, const MixtureOfExperts& mixture) {
  const Training& training = resolver.job.training;
  if (!mixture.has_router_loss || training.trainer.trains_reward) return false;
  const bool overridden =
      training.trainer.has_sft_config && trainer_does(resolver.job, &TrainerTraits::asks_for_router_loss);
  const bool asked = resolver.settings.given<bool>("output_router_logits").value_or(mixture.asks_for_router_loss);
  return training.router_loss || (asked && !overridden);
}

bool skips_towers(Resolver& resolver) {
  if (resolver.job.images) return false;
  if (resolver.settings.has("model_class")) return resolver.settings.text("model_class") == "causal_lm";
  if (resolver.uses_trl() || uses_tool(resolver.job.training)) {
    resolver.assume("model_class", "multimodal",
                    "TRL and the tools build the class that the config names, with its vision tower");
    return false;
  }
  resolver.assume("model_class", "causal_lm", "AutoModelForCausalLM loads this model without its vision tower");
  return true;
}

}  // namespace

void resolve_towers(Resolver& resolver) {
  Architecture& model = resolver.job.architecture;
  if (!model.towers.empty() && !resolver.job.images)
    resolver.assume("input", "text only", "images and sound are not counted, and would take more memory");
  if (!model.auto_class_drops_towers || !skips_towers(resolver)) return;
  resolver.job.weights.skips_towers = true;
  // Qwen3.5's class still names its tower's blocks, which FSDP then fails to find. Llama 4's does not.
  if (model.mixture && model.mixture->kind == MixtureKind::llama4) model.other_layer_classes.clear();
}

void resolve_family(Resolver& resolver) {
  Job& job = resolver.job;
  const Architecture& model = job.architecture;
  job.training.router_loss = model.mixture && has_router_loss(resolver, *model.mixture);
  if (model.mixture) resolve_experts(resolver, *model.mixture);
  if (model.learned && !model.learned->supports_checkpointing && job.training.checkpointing != Checkpointing::none) {
    resolver.refuse("gradient_checkpointing", "checkpointing fails for this model's class, and so");
  }
  if (model.linear_attention) {
    resolver.assume("linear_attention", "torch",
                    model.learned
                        ? "flash-linear-attention, mamba-ssm and causal-conv1d are taken not to be installed; their "
                          "kernels are not modelled"
                        : "flash-linear-attention is taken not to be installed; its kernels are not modelled");
  }
}

}  // namespace memplan
