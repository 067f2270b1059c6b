// The loss: which one, whether it makes logits, and what it compares with.
#include <algorithm>

#include "base/text.h"
#include "resolve/resolver.h"
#include "spec/behaviour/defaults.h"
#include "spec/behaviour/trl.h"
#include "spec/mixture.h"

namespace memplan {
namespace {

bool holds(const std::vector<std::string>& words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

bool sft_has_dft(const Stack& stack) { return stack.trl >= Version{0, 23}; }

bool adapts_head(const Job& job) { return job.lora && targets_path(*job.lora, "lm_head"); }

bool chunks_loss(Resolver& resolver) {
  const Job& job = resolver.job;
  std::vector<std::string> losses = resolver.settings.words("loss_type");
  for (std::string& loss : losses) loss = lowercase(loss);
  const TrainerTraits& trainer = job.training.trainer;
  if (!trainer.refused_loss.empty() && holds(losses, trainer.refused_loss))
    resolver.refuse("loss_type", trainer.refused_loss_in_words);
  if (!job.training.trainer.of_trl && holds(losses, "chunked_nll")) {
    resolver.reaches_nothing(resolver.settings.find("loss_type"), "only the `sft` trainer has that loss");
  }
  if (!job.training.trainer.has_sft_config) return false;
  if (fuses_head(job)) {
    if (losses.empty() || is_listed(losses[0], "nll chunked_nll dft")) return false;
    resolver.reject("loss_type", quote(losses[0]) + " is not one of SFT's losses: nll, dft");
  }
  if (losses.empty()) {
    if (uses_liger(job.training) || !sft_chunks_loss_by_default(job.stack)) return false;
    resolver.assume("loss_type", "chunked_nll", "TRL's default");
  } else if (is_listed(losses[0], "nll dft")) {
    return false;
  } else if (losses[0] != "chunked_nll") {
    resolver.reject("loss_type", quote(losses[0]) + " is not one of SFT's losses: nll, chunked_nll, dft");
  }
  Conflicts& conflicts = resolver.conflicts;
  conflicts.chunked_loss_too_new = !sft_has_chunked_loss(job.stack);
  if (conflicts.chunked_loss_too_new) return false;
  conflicts.chunked_loss_with_liger = uses_liger(job.training);
  conflicts.chunked_loss_with_head_adapter = !uses_liger(job.training) && adapts_head(job);
  return !conflicts.chunked_loss_with_liger && !conflicts.chunked_loss_with_head_adapter;
}

WeightedLoss weighted_loss_named(Resolver& resolver) {
  using enum WeightedLoss;
  const Job& job = resolver.job;
  const Training& training = job.training;
  const std::vector<std::string> names = resolver.settings.words("loss_type");
  const std::string name = names.empty() ? "" : lowercase(names[0]);
  const WeightedLoss loss = look_up<WeightedLoss>(name, {{"dft", dft}, {"eaft", eaft}, {"asft", asft}}).value_or(none);
  if (loss == none || training.trainer.compares_answers || training.trainer.generates || training.fused_head)
    return none;
  if (training.trainer.has_sft_config) {
    if (!sft_has_dft(job.stack)) resolver.refuse("loss_type", "the dft loss before trl 0.23");
  } else if (!training.tool.builds_own_reference && (loss == asft || !training.tool.weighs_labelled_tokens)) {
    resolver.refuse("loss_type", "this trainer's " + quote(name) + " loss");
  }
  // Here the model still gets the labels, and so a fused loss takes the place of its logits.
  if (!training.kernels.empty() && (training.trainer.has_sft_config || loss == asft))
    resolver.refuse("loss_type", quote(name) + " beside a fused loss");
  return loss;
}

bool asks_for_router_loss(Resolver& resolver) {
  const Job& job = resolver.job;
  const MixtureOfExperts* mixture = job.architecture.mixture.get();
  if (!trainer_does(job, &TrainerTraits::asks_for_router_loss)) return false;
  const std::optional<double> given = resolver.settings.given<double>("router_aux_loss_coef");
  if (!given) return !takes_router_loss_of_model(job.stack) || (mixture != nullptr && mixture->weighs_router_loss);
  resolver.conflicts.router_loss_on_dense_model =
      *given > 0 && mixture == nullptr && rejects_router_loss_on_dense_model(job.stack);
  return *given > 0;
}

}  // namespace

void resolve_loss(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  Training& training = resolver.job.training;
  training.chunked_loss = chunks_loss(resolver);
  resolver.conflicts.fused_head_with_adapter = fuses_head(resolver.job) && adapts_head(resolver.job);
  training.fused_head = fuses_head(resolver.job) && !resolver.conflicts.fused_head_with_adapter;
  training.weighted_loss = weighted_loss_named(resolver);
  training.label_smoothing = !training.trainer.compares_answers && !training.trainer.generates &&
                             settings.number("label_smoothing_factor") > 0 &&
                             !holds(settings.words("loss_type"), "dft") && training.weighted_loss == WeightedLoss::none;

  training.precompute_reference = training.trainer.precomputes_reference && settings.flag("precompute_ref_log_probs");
  if (training.trainer.has_reference && settings.flag("sync_ref_model") &&
      (training.precompute_reference || resolver.job.lora)) {
    resolver.refuse("sync_ref_model", "updating a reference that adapters or precomputing have replaced");
  }
  training.estimates_kl = !holds(settings.words("loss_type"), "apo_zero_unpaired");
  training.adds_chosen_loss = !training.trainer.reads_cpo_alpha || settings.number("cpo_alpha") != 0;
  training.router_loss = asks_for_router_loss(resolver);
}

}  // namespace memplan
