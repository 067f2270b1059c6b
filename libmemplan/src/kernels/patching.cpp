#include "kernels/patching.h"

#include <algorithm>

#include "nn/experts/fused_experts.h"
#include "nn/images.h"
#include "nn/norm.h"
#include "nn/rotary.h"
#include "nn/towers.h"
#include "spec/behaviour/liger.h"

namespace memplan {
namespace {

void patch_norm(KernelChoices choices, const CausalLm& model, Norm& norm) {
  const bool final = &norm == &model.final_norm();
  const bool of_heads = dynamic_cast<const Rotating*>(norm.parent()) != nullptr;
  const bool of_layer = norm.parent()->kind() == ModuleKind::layer && norm.name().ends_with("_layernorm");
  if (!final && !of_heads && !of_layer) return;
  const Architecture& architecture = model.architecture();
  const KernelLibrary* library =
      library_for(choices, architecture, of_heads ? KernelPart::head_norms : KernelPart::norms);
  if (library == nullptr && of_heads && liger_patches_late_head_norms(norm.process().stack())) {
    library = library_for(choices, architecture, KernelPart::late_head_norms);
  }
  if (library == nullptr) return;
  const bool copies =
      library->covers(architecture, final ? KernelPart::final_norm_copies : KernelPart::layer_norms_copy);
  norm.kernel = copies ? library->norm_that_copies : library->norm;
}

// The library, if it is Liger and the job has images. No other is known to reach a tower.
const KernelLibrary* library_for_towers(KernelChoices choices, const CausalLm& model) {
  const bool has_liger = std::ranges::count(choices, "liger", &KernelChoice::library) > 0;
  return model.spec().images && has_liger ? kernel_library("liger") : nullptr;
}

void patch_tower_norm(const KernelLibrary& library, const Architecture& architecture, Norm& norm) {
  if (std::ranges::count(architecture.image_path->liger_norms, norm.name()) == 0) return;
  if (norm.own_parameters.size() > 1) {
    norm.layer_kernel = library.layer_norm;
  } else {
    norm.kernel = library.covers(architecture, KernelPart::layer_norms_copy) ? library.norm_that_copies : library.norm;
  }
}

}  // namespace

const KernelLibrary* library_for(KernelChoices choices, const Architecture& model, KernelPart part) {
  const KernelLibrary* last = nullptr;
  for (const KernelChoice& choice : choices) {
    const KernelLibrary* library = kernel_library(choice.library);
    const bool is_default = library->covers != nullptr && library->covers(model, part);
    const std::vector<KernelPart>& exceptions = is_default ? choice.left_out : choice.added;
    if (is_default != (std::ranges::count(exceptions, part) > 0)) last = library;
  }
  return last;
}

bool leaves_out(KernelChoices choices, KernelPart part) {
  return std::ranges::any_of(
      choices, [part](const KernelChoice& choice) { return std::ranges::count(choice.left_out, part) > 0; });
}

void patch_model(KernelChoices choices, CausalLm& model) {
  if (choices.empty()) return;
  const KernelLibrary* for_gates = library_for(choices, model.architecture(), KernelPart::gated_mlp);
  const KernelLibrary* for_experts = library_for(choices, model.architecture(), KernelPart::experts);
  const KernelLibrary* for_towers = library_for_towers(choices, model);
  for (Module* module : model.modules()) {
    auto* norm = dynamic_cast<Norm*>(module);
    if (norm != nullptr) patch_norm(choices, model, *norm);
    if (norm != nullptr && for_towers != nullptr && model.in_tower(*norm) && !leaves_out(choices, KernelPart::norms))
      patch_tower_norm(*for_towers, model.architecture(), *norm);
    auto* gated = dynamic_cast<Gated*>(module);
    if (gated != nullptr && for_gates != nullptr) gated->gate_kernel = for_gates->gate;
    auto* experts = dynamic_cast<FusedExperts*>(module);
    if (experts != nullptr && for_experts != nullptr) experts->kernel = for_experts->experts;
  }
  patch_classes(choices, model);
  for (const KernelChoice& choice : choices) {
    if (const auto patch = kernel_library(choice.library)->patch) patch(model, choice);
  }
}

void patch_classes(KernelChoices choices, CausalLm& model) {
  const KernelLibrary* for_towers = library_for_towers(choices, model);
  if (for_towers != nullptr && !leaves_out(choices, KernelPart::rotary) &&
      model.architecture().image_path->liger_rotates.contains(model.process().stack().liger_kernel)) {
    for (PartModule* part : called_parts(model)) part->rotary_kernel = for_towers->rotary;
  }
  const KernelLibrary* library = library_for(choices, model.architecture(), KernelPart::rotary);
  if (library == nullptr) return;
  for (Module* module : model.modules()) {
    if (auto* attention = dynamic_cast<Rotating*>(module)) attention->rotary_kernel = library->rotary;
  }
}

}  // namespace memplan
