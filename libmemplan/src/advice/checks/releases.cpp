// A release that is only assumed, from another's period, is no evidence against the job, so each rule asks for a given
// one.
#include <fmt/core.h>

#include <algorithm>
#include <string>

#include "advice/checks/fixes.h"
#include "spec/behaviour/faults.h"
#include "spec/behaviour/liger.h"
#include "spec/behaviour/options.h"
#include "spec/behaviour/requirements.h"

namespace memplan {
namespace {

std::string release_text(Version version) { return fmt::format("{}.{}.0", version.major, version.minor); }

Outcome family_too_new(const Subject& subject) {
  const std::string& family = subject.job.architecture.model_type;
  const Version first = subject.job.architecture.family.first_transformers;
  const Version given = subject.job.stack_as_given.value_or(subject.job.stack).transformers;
  if (std::max(given, subject.job.stack.transformers) >= first ||
      !is_given(subject.estimate.resolved, "versions.transformers"))
    return {};
  return Hit{with_version("transformers", release_text(first).c_str()),
             fmt::format("transformers knows `{}` only from {}.{}.", family, first.major, first.minor)};
}

Outcome option_too_new(const Subject& subject) {
  const Job& job = subject.job;
  if (!is_given(subject.estimate.resolved, "versions.transformers")) return {};
  if (uses_liger(job.training) && !has_liger_option(job.stack)) {
    return Hit{with_version("transformers", "4.45.2"), "transformers takes `use_liger_kernel` only from 4.45.",
               "unexpected keyword argument 'use_liger_kernel'"};
  }
  if (job.weights.quantization != Quantization::bnb4 || loads_in_4bit(job.stack)) return {};
  return Hit{with_version("transformers", "4.30.2"), "transformers takes `load_in_4bit` only from 4.30.",
             "unexpected keyword argument 'load_in_4bit'"};
}

Outcome liger_too_new(const Subject& subject) {
  const Job& job = subject.job;
  const auto& resolved = subject.estimate.resolved;
  if (!uses_liger(job.training) || !liger_rejects_transformers(job.stack)) return {};
  if (!is_given(resolved, "versions.liger_kernel") || !is_given(resolved, "versions.transformers")) return {};
  return Hit{with_version("liger_kernel", job.stack.transformers < Version{4, 52} ? "0.6.5" : "0.8.4")};
}

Outcome fsdp_mishandled(const Subject& subject) {
  const Job& job = subject.job;
  if (!is_given(subject.estimate.resolved, "versions.transformers")) return {};
  if (runs_fsdp(job, 2) && !trainer_prepares_fsdp2(job.stack)) {
    return Hit{with_version("transformers", "4.51.3"), "Trainer can use FSDP2 only from transformers 4.51.",
               "When using FSDP2, a model and optimizer must be passed together"};
  }
  if (!runs_fsdp(job, 1) || !trainer_skips_fsdp1_root(job.stack)) return {};
  return Hit{with_version("transformers", "4.53.3"),
             "transformers 4.53.0 goes past FSDP1's outer wrapper, so the embeddings are never gathered.",
             job.lora ? "are out of bounds for storage of size 0"
                      : "is a view and its base or another view of its base has been modified inplace"};
}

Outcome trl_too_old(const Subject& subject) {
  const Job& job = subject.job;
  const auto& resolved = subject.estimate.resolved;
  const TrainerTraits& trainer = job.training.trainer;
  if (!trainer.compares_answers || uses_tool(job.training)) return {};
  if (!is_given(resolved, "versions.trl") || !is_given(resolved, "versions.transformers")) return {};
  const bool old_sampler =
      trainer_does(job, &TrainerTraits::has_old_sampler) && trainer_passes_dataset_to_sampler(job.stack);
  if (old_sampler) return Hit{with_version("trl", "0.18.2"), {}, "_get_train_sampler() takes 1 positional argument"};
  if (!trl_misses_counting_of_tokens(job.stack)) return {};
  return Hit{with_version("trl", "0.13.0"),
             {},
             trainer.trains_reward ? "got an unexpected keyword argument 'num_items_in_batch'"
                                   : "'generator' object has no attribute 'generate'"};
}

Outcome torch_too_old_for_transformers(const Subject& subject) {
  const Version first = first_torch_for_transformers(subject.job.stack);
  if (subject.job.stack.torch >= first || !is_given(subject.estimate.resolved, "versions.torch")) return {};
  return Hit{with_version("torch", release_text(first).c_str()),
             fmt::format("This transformers needs torch {}.{} or later.", first.major, first.minor)};
}

Outcome torch_too_old_for_card(const Subject& subject) {
  const Job& job = subject.job;
  if (torch_has_kernels_for(job.stack, job.hardware.card) || !is_given(subject.estimate.resolved, "versions.torch"))
    return {};
  return Hit{with_version("torch", "2.8.0")};
}

Outcome torch_too_new_for_card(const Subject& subject) {
  const Job& job = subject.job;
  const std::optional<Version> first = first_pypi_torch_without(job.hardware.card);
  if (!first || job.stack.torch < *first || !is_given(subject.estimate.resolved, "versions.torch")) return {};
  return Hit{with_version("torch", release_text({first->major, first->minor - 1}).c_str()),
             fmt::format("From {}.{}, PyPI's torch has no kernels for the {}; only a build for an older CUDA may.",
                         first->major, first->minor, job.hardware.card.name)};
}

constexpr Check release_rows[] = {
    {.id = "torch-too-old-for-transformers",
     .stage = Stage::launch,
     .trigger = "transformers finds a torch older than it needs, and acts as if there were none.",
     .versions = "transformers 4.52 and later",
     .symptoms = "Disabling PyTorch because PyTorch >=",
     .cure = "Use a newer torch, or an older transformers.",
     .rule = torch_too_old_for_transformers},
    {.id = "option-needs-newer-transformers",
     .stage = Stage::arguments,
     .trigger = "`load_in_4bit` or `use_liger_kernel` is given to a transformers that predates it.",
     .versions = "transformers before 4.30, and before 4.45",
     .symptoms = "unexpected keyword argument 'load_in_4bit'\n"
                 "unexpected keyword argument 'use_liger_kernel'",
     .cure = "Use a newer transformers.",
     .rule = option_too_new},
    {.id = "liger-needs-newer-transformers",
     .stage = Stage::load,
     .trigger = "Liger refuses to be imported beside a transformers that is too old for it.",
     .versions = "liger-kernel 0.7 needs transformers 4.52, and 0.8.5 needs 5",
     .symptoms = "liger-kernel requires transformers >=",
     .cure = "Use an older liger-kernel, or a newer transformers.",
     .rule = liger_too_new},
    {.id = "fsdp-needs-other-transformers",
     .stage = Stage::prepare,
     .trigger = "This release's Trainer cannot set up this version of FSDP.",
     .versions = "for FSDP2, transformers before 4.51; for FSDP1, 4.53.0",
     .symptoms = "When using FSDP2, a model and optimizer must be passed together\n"
                 "are out of bounds for storage of size 0\n"
                 "is a view and its base or another view of its base has been modified inplace",
     .cure = "Use a newer transformers.",
     .rule = fsdp_mishandled},
    {.id = "trl-too-old-for-transformers",
     .stage = Stage::prepare,
     .trigger = "TRL's trainer overrides a method that this transformers calls in another way.",
     .versions = "trl before 0.12 with transformers 4.46 and later; for KTO, before 0.18 with 4.52 and later",
     .symptoms = "'generator' object has no attribute 'generate'\n"
                 "got an unexpected keyword argument 'num_items_in_batch'\n"
                 "_get_train_sampler() takes 1 positional argument",
     .cure = "Use a newer TRL.",
     .rule = trl_too_old},
    {.id = "family-needs-newer-transformers",
     .stage = Stage::load,
     .trigger = "The model's family is newer than this transformers.",
     .symptoms = "but Transformers does not recognize this architecture",
     .cure = "Use a newer transformers.",
     .rule = family_too_new},
    {.id = "torch-too-old-for-card",
     .stage = Stage::forward,
     .trigger = "PyTorch's wheels have kernels for Blackwell cards only from 2.7, in the builds for CUDA 12.8.",
     .versions = "torch before 2.7",
     .symptoms = "is not compatible with the current PyTorch installation",
     .cure = "Use torch 2.8 or later, or the build of 2.7 for CUDA 12.8.",
     .rule = torch_too_old_for_card},
    {.id = "torch-too-new-for-card",
     .stage = Stage::forward,
     .severity = Severity::warning,
     .trigger = "PyPI's wheels of PyTorch have no kernels for the P100 from 2.8, or for the V100 from 2.11.",
     .versions = "torch 2.8 and later",
     .symptoms = "is not compatible with the current PyTorch installation",
     .cure = "Use an older torch, or a build for an older CUDA.",
     .rule = torch_too_new_for_card},
};

}  // namespace

CheckGroup release_checks() { return {"Releases that do not go together", release_rows}; }

}  // namespace memplan
