// Which libraries of kernels patch the model, and what they are not modelled with.
#include <fmt/core.h>

#include <algorithm>

#include "kernels/library.h"
#include "resolve/resolver.h"
#include "spec/behaviour/liger.h"
#include "spec/behaviour/options.h"
#include "spec/mixture.h"

namespace memplan {
namespace {

constexpr Key fused_loss_key = "liger_kernel_config.fused_linear_cross_entropy";
constexpr Key plain_loss_key = "liger_kernel_config.cross_entropy";

void choose_liger_kernels(Resolver& resolver, KernelChoice& choice) {
  using enum KernelPart;
  const Settings& settings = resolver.settings;
  const FamilyTraits& family = resolver.job.architecture.family;
  const auto leave_out_unless = [&](Key key, std::initializer_list<KernelPart> parts) {
    if (!settings.flag(key)) choice.left_out.insert(choice.left_out.end(), parts);
  };
  leave_out_unless("liger_kernel_config.rope", {rotary});
  leave_out_unless("liger_kernel_config.rms_norm", {norms, head_norms, late_head_norms});
  leave_out_unless("liger_kernel_config.swiglu", {gated_mlp, experts});
  leave_out_unless(fused_loss_key, {linear_cross_entropy});
  const bool has_fused_loss = family.is_patched("liger", linear_cross_entropy);
  if (has_fused_loss && !settings.flag(fused_loss_key) && resolver.uses_trl() && !uses_tool(resolver.job.training))
    resolver.refuse(fused_loss_key, "Liger without its fused loss, under a trainer of TRL,");
  const std::optional<bool> plain_loss = settings.given<bool>(plain_loss_key);
  if (plain_loss == false) choice.left_out.push_back(cross_entropy);
  if (plain_loss != true || !has_fused_loss) return;
  if (settings.flag(fused_loss_key))
    resolver.reject(plain_loss_key,
                    fmt::format("Liger takes it only with `{}` off", resolver.spelling(fused_loss_key)));
  choice.added.push_back(cross_entropy);
}

bool replaces_loss(const KernelLibrary& library, const Architecture& model) {
  return library.covers != nullptr &&
         (library.covers(model, KernelPart::linear_cross_entropy) || library.covers(model, KernelPart::cross_entropy));
}

void review_cut_cross_entropy(Resolver& resolver) {
  const Job& job = resolver.job;
  const auto refuse_if = [&](bool present, std::string_view what) {
    if (present) resolver.refuse("cut_cross_entropy", fmt::format("Cut Cross Entropy {}", what));
  };
  const Card& card = job.hardware.card;
  refuse_if(!card.rocm && card.compute_capability < 80, "on a card older than Ampere");
  refuse_if(uses_zero3(job), "under ZeRO-3, where its backward pass failed to free the head in the one run of it,");
  refuse_if(job.training.label_smoothing, "with label smoothing, which takes the labels away from it,");
  refuse_if(job.evaluation && job.evaluation->keeps_logits, "with metrics that need logits");
  refuse_if(job.parallelism.visible_gpus > 1, "with several cards in one process");
}

void review_tiled_mlp(Resolver& resolver) {
  const Job& job = resolver.job;
  const auto refuse_if = [&](bool present, std::string_view what) {
    if (present) resolver.refuse("tiled_mlp", fmt::format("the tiled MLP {}", what));
  };
  refuse_if(job.architecture.mixture || job.architecture.learned || job.images, "for this model");
  refuse_if(uses_zero(job) || runs_fsdp(job, 1) || job.parallelism.ddp.enabled, "with DDP, DeepSpeed or FSDP1");
}

// They read a layer's weights without calling it, so no hook of that layer runs.
void review_lora_kernels(Resolver& resolver, Key key) {
  const Job& job = resolver.job;
  const Quantization format = job.weights.quantization;
  if (format != Quantization::none && format != Quantization::bnb4)
    resolver.refuse(key, "this LoRA kernel on weights that are quantized, other than to 4 bits by bitsandbytes,");
  if (runs_fsdp(job, 1)) resolver.refuse(key, "this LoRA kernel under FSDP1");
}

void review_attention_kernel(Resolver& resolver) {
  const Job& job = resolver.job;
  const Attention attention = job.training.attention;
  if (attention != Attention::flex && attention != Attention::xformers) return;
  const auto refuse_if = [&](bool present, std::string_view what) {
    if (present)
      resolver.refuse("attn_implementation", fmt::format("{} {}", resolver.settings.text("attn_implementation"), what));
  };
  const Architecture& model = job.architecture;
  refuse_if(job.images || job.generation || resolver.splits_work, "with images, generation or split rows");
  const bool has_sinks = model.mixture && model.mixture->kind == MixtureKind::gpt_oss;
  refuse_if(model.learned || model.latent_attention || model.linear_attention || has_sinks, "for this family");
  refuse_if(attention == Attention::xformers && !uses_tool(job.training), "outside Axolotl");
  refuse_if(attention == Attention::flex && model.attention_dropout > 0, "with attention dropout");
  refuse_if(!job.training.autocast && job.weights.dtype == DType::float32, "in fp32");
  refuse_if(!job.hardware.card.rocm && job.hardware.card.compute_capability < 80, "on a card older than Ampere");
}

}  // namespace

void resolve_kernels(Resolver& resolver) {
  Job& job = resolver.job;
  const Settings& settings = resolver.settings;
  for (const KernelLibrary& library : kernel_libraries()) {
    const Key key = Key::named(library.setting);
    if (!settings.flag(key) || resolver.is_left_to_tool(key)) continue;
    if (job.lora && !uses_tool(job.training) && !trainer_patches_adapted_models(job.stack) &&
        has_liger_option(job.stack) && settings.find(key)->spelling == "use_liger_kernel") {
      resolver.reaches_nothing(settings.find(key), "before 4.49, Trainer patches no model with adapters");
      continue;
    }
    if (library.name == "cut_cross_entropy_accum_c_fp32" && !settings.flag("cut_cross_entropy")) continue;
    // A tool's trainers give the model no labels, so its loss is never asked for.
    if (replaces_loss(library, job.architecture) && resolver.uses_trl() && !library.known_to_trl &&
        !uses_tool(job.training)) {
      resolver.refuse(key, fmt::format("this fused loss under the {} trainer", job.training.trainer.name));
    }
    KernelChoice& choice = job.training.kernels.emplace_back(KernelChoice{library.name});
    if (library.name == "liger") choose_liger_kernels(resolver, choice);
    if (library.name == "tiled_mlp") choice.tiles = settings.given<std::int64_t>("tiled_mlp_num_shards").value_or(0);
  }
}

void review_kernels(Resolver& resolver) {
  const Training& training = resolver.job.training;
  if (uses_kernels(training, "cut_cross_entropy") && !resolver.uses_trl()) review_cut_cross_entropy(resolver);
  if (uses_kernels(training, "tiled_mlp")) review_tiled_mlp(resolver);
  for (const Key key : {Key("lora_mlp_kernel"), Key("lora_qkv_kernel"), Key("lora_o_kernel")}) {
    if (resolver.job.lora && uses_kernels(training, key.name())) review_lora_kernels(resolver, key);
  }
  review_attention_kernel(resolver);
}

}  // namespace memplan
