#include "kernels/patching.h"

#include <algorithm>

#include "nn/attention.h"
#include "nn/experts/fused_experts.h"
#include "nn/images.h"
#include "nn/norm.h"
#include "nn/towers.h"
#include "spec/behaviour/liger.h"

namespace memplan {
namespace {

void patch_norm(KernelNames names, const CausalLm& model, Norm& norm) {
  const bool final = &norm == &model.final_norm();
  const bool of_heads = dynamic_cast<const AttentionModule*>(norm.parent()) != nullptr;
  const bool of_layer = norm.parent()->kind() == ModuleKind::layer && norm.name().ends_with("_layernorm");
  if (!final && !of_heads && !of_layer) return;
  const Architecture& architecture = model.architecture();
  const KernelLibrary* library =
      library_for(names, architecture, of_heads ? KernelPart::head_norms : KernelPart::norms);
  if (library == nullptr && of_heads && liger_patches_late_head_norms(norm.process().stack())) {
    library = library_for(names, architecture, KernelPart::late_head_norms);
  }
  if (library == nullptr) return;
  const bool copies =
      library->covers(architecture, final ? KernelPart::final_norm_copies : KernelPart::layer_norms_copy);
  norm.kernel = copies ? library->norm_that_copies : library->norm;
}

// The library, if it is Liger and the job has images. No other is known to reach a tower.
const KernelLibrary* library_for_towers(KernelNames names, const CausalLm& model) {
  return model.spec().images && std::ranges::count(names, "liger") > 0 ? kernel_library("liger") : nullptr;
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

const KernelLibrary* library_for(KernelNames names, const Architecture& model, KernelPart part) {
  const KernelLibrary* last = nullptr;
  for (const std::string_view name : names) {
    if (const KernelLibrary* library = kernel_library(name); library->covers(model, part)) last = library;
  }
  return last;
}

void patch_model(KernelNames names, CausalLm& model) {
  if (names.empty()) return;
  const KernelLibrary* for_gates = library_for(names, model.architecture(), KernelPart::gated_mlp);
  const KernelLibrary* for_experts = library_for(names, model.architecture(), KernelPart::experts);
  const KernelLibrary* for_towers = library_for_towers(names, model);
  for (Module* module : model.modules()) {
    auto* norm = dynamic_cast<Norm*>(module);
    if (norm != nullptr) patch_norm(names, model, *norm);
    if (norm != nullptr && for_towers != nullptr && model.in_tower(*norm))
      patch_tower_norm(*for_towers, model.architecture(), *norm);
    auto* gated = dynamic_cast<Gated*>(module);
    if (gated != nullptr && for_gates != nullptr) gated->gate_kernel = for_gates->gate;
    auto* experts = dynamic_cast<FusedExperts*>(module);
    if (experts != nullptr && for_experts != nullptr) experts->kernel = for_experts->experts;
  }
  patch_classes(names, model);
}

void patch_classes(KernelNames names, CausalLm& model) {
  const KernelLibrary* for_towers = library_for_towers(names, model);
  if (for_towers != nullptr &&
      model.architecture().image_path->liger_rotates.contains(model.process().stack().liger_kernel)) {
    for (PartModule* part : called_parts(model)) part->rotary_kernel = for_towers->rotary;
  }
  const KernelLibrary* library = library_for(names, model.architecture(), KernelPart::rotary);
  if (library == nullptr) return;
  for (Module* module : model.modules()) {
    if (auto* attention = dynamic_cast<AttentionModule*>(module)) attention->rotary_kernel = library->rotary;
  }
}

}  // namespace memplan
