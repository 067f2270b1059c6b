// What Axolotl and LLaMA-Factory decide from the model and the launch. Their keys are in input/tools/.
#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "resolve/resolver.h"
#include "spec/behaviour/faults.h"
#include "spec/behaviour/options.h"
#include "spec/behaviour/tools.h"

namespace memplan {
namespace {

bool is_stage_3(const Job& job) { return uses_zero(job) && job.parallelism.zero.stage == 3; }

void default_reentrant(Resolver& resolver, bool reentrant, const char* why) {
  constexpr Key key = "gradient_checkpointing_kwargs.use_reentrant";
  Checkpointing& kind = resolver.job.training.checkpointing;
  if (kind == Checkpointing::none || resolver.settings.has(key)) return;
  kind = resolver.revise(key, reentrant, why) ? Checkpointing::reentrant : Checkpointing::non_reentrant;
}

void default_allocator(Resolver& resolver, std::string_view options, const char* why) {
  if (options.empty() || resolver.settings.has("pytorch_cuda_alloc_conf")) return;
  resolver.job.allocator = parse_allocator_options(resolver.assume("pytorch_cuda_alloc_conf", options, why));
}

void load_on_own_card(Resolver& resolver) {
  if (resolver.settings.has("device_map") || is_stage_3(resolver.job) || resolver.job.weights.from_config) return;
  resolver.revise("device_map", "cuda", "the tool loads the model onto each rank's card");
  resolver.job.parallelism.device_map = DeviceMap::own_card;
  resolver.job.weights.low_cpu_mem_usage = true;
}

void resolve_axolotl(Resolver& resolver) {
  Job& job = resolver.job;
  const bool plain = job.weights.trained_patterns.empty() && !resolver.uses_trl();
  default_reentrant(resolver, plain && is_stage_3(job), "Axolotl's default, which is true only under ZeRO-3");
  default_allocator(resolver, axolotl_allocator_options(job.stack), "the `axolotl` command sets it");
  const bool qlora = job.weights.quantization == Quantization::bnb4;
  if (!uses_fsdp(job) || (qlora && !job.parallelism.fsdp.ram_efficient_loading)) load_on_own_card(resolver);
}

// `_setup_freeze_tuning`
std::vector<std::string> unfrozen_patterns(const Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const std::int64_t layers = resolver.job.architecture.layers;
  const std::int64_t count = settings.integer("freeze_trainable_layers");
  const bool spread = settings.flag("use_llama_pro");
  if (count == 0) resolver.reject("freeze_trainable_layers", "it leaves no layer to train");
  if (spread && (count < 0 || layers % count != 0)) {
    resolver.reject("freeze_trainable_layers",
                    fmt::format("with `use_llama_pro` it must divide the {} layers", layers));
  }
  std::vector<std::string> numbers;
  for (std::int64_t i = 0; i < layers; ++i) {
    const bool trained = spread ? (i + 1) % (layers / count) == 0 : count > 0 ? i >= layers - count : i < -count;
    if (trained) numbers.push_back(std::to_string(i));
  }
  std::vector<std::string> patterns = settings.words("freeze_extra_modules");
  for (const std::string& module : settings.words("freeze_trainable_modules")) {
    patterns.push_back(fmt::format(R"(^{}\.\w+\.({})\.{})", resolver.job.architecture.paths.decoder, join(numbers, "|"),
                                   module == "all" ? "" : module));
  }
  return patterns;
}

bool is_spelt(const Settings& settings, Key key, std::string_view spelling) {
  return settings.has(key) && settings.find(key)->spelling == spelling;
}

// What LLaMA-Factory itself raises an error for.
void reject_as_llamafactory(const Resolver& resolver) {
  const Job& job = resolver.job;
  if (is_spelt(resolver.settings, "packing", "neat_packing") && job.batch.rows > 1)
    resolver.reject("per_device_train_batch_size", "LLaMA-Factory's `neat_packing` needs batches of one row");
  if (job.training.attention == Attention::flash3 && job.architecture.model_type != "gpt_oss")
    resolver.reject("attn_implementation", "LLaMA-Factory takes FlashAttention 3 only for gpt-oss");
  if (is_spelt(resolver.settings, "upcast_trainable", "pure_bf16") && is_stage_3(job))
    resolver.reject("upcast_trainable", "LLaMA-Factory does not take it with ZeRO-3");
  if (job.weights.prequantized && (is_stage_3(job) || uses_fsdp(job)))
    resolver.reject("model", "LLaMA-Factory shards no checkpoint that comes quantized");
}

void resolve_llamafactory(Resolver& resolver) {
  Job& job = resolver.job;
  const Settings& settings = resolver.settings;
  const Architecture& model = job.architecture;
  const Fsdp& fsdp = job.parallelism.fsdp;
  reject_as_llamafactory(resolver);
  if (uses_liger(job.training) && is_spelt(settings, "use_liger_kernel", "enable_liger_kernel") &&
      !llamafactory_applies_liger(model.model_type)) {
    resolver.reaches_nothing(settings.find("use_liger_kernel"), "LLaMA-Factory has no Liger patch for this family");
    std::erase(job.training.kernels, "liger");
  }
  // Qwen's towers make only a few tokens of so small an image.
  if (!model.towers.empty() && !model.model_type.starts_with("qwen")) {
    resolver.notice("not-counted",
                    "Under a vision template, LLaMA-Factory adds a blank image to every batch of text. Its few hundred "
                    "tokens and the tower's pass are not counted.",
                    "the blank image's tokens");
  }
  default_reentrant(resolver, !uses_fsdp(job) || fsdp.version == 1, "LLaMA-Factory's default, but under FSDP2");
  if (!uses_fsdp(job) || !fsdp.ram_efficient_loading) load_on_own_card(resolver);
  const bool starts_ranks = !settings.has("launcher") || !settings.find("launcher")->implied_by.empty();
  if (starts_ranks && job.parallelism.launcher == Launcher::torchrun && has_expandable_segments(job.stack)) {
    default_allocator(resolver, "expandable_segments:True", "LLaMA-Factory sets it for the ranks that it starts");
  }
  if (job.parallelism.launcher == Launcher::none && uses_zero(job)) {
    resolver.notice(
        "needs-launcher",
        resolver.where("deepspeed") + ": on one card LLaMA-Factory starts DeepSpeed only with FORCE_TORCHRUN=1",
        "FORCE_TORCHRUN");
  }
  const bool quantizes = job.weights.quantization != Quantization::none && !job.weights.prequantized;
  if (!settings.has("upcast_trainable")) {
    job.weights.upcast_trained = resolver.assume("upcast_trainable", quantizes || !is_stage_3(job),
                                                 "LLaMA-Factory trains fp32 weights, but with `pure_bf16` or ZeRO-3");
  }
  if (model.model_type == "gpt_oss") {
    resolver.revise("attn_implementation", "flash_attention_3", "LLaMA-Factory always takes it for gpt-oss");
    job.training.attention = Attention::flash3;
  } else if (model.model_type == "gemma2" && !settings.has("attn_implementation")) {
    resolver.revise("attn_implementation", "eager",
                    "LLaMA-Factory's choice for Gemma 2, unless flash-attn is installed");
    job.training.attention = Attention::eager;
  }
  job.training.precompute_reference = false;
  if (job.lora) std::erase(job.lora->modules_to_save, "score");  // its reward model has a value head instead
  if (!job.lora && job.weights.trained_patterns.empty() && !model.towers.empty()) {
    job.weights.trained_patterns = {fmt::format("^{}.", model.paths.decoder), fmt::format("^{}.", model.paths.head)};
  }
}

}  // namespace

std::optional<Request> with_precision_of_card(const Request& request, const Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const Card& card = resolver.job.hardware.card;
  const bool is_auto =
      settings.text("tool") == "axolotl" && settings.flag("bf16") && !settings.find("bf16")->implied_by.empty();
  if (!is_auto || card.rocm || card.compute_capability >= 80 || !rejects_bf16_before_ampere(resolver.stack))
    return std::nullopt;
  Value::Object half{{"bf16", false}, {"fp16", true}, {"dtype", "float16"}};
  if (settings.has("bnb_4bit_compute_dtype")) half.emplace_back("bnb_4bit_compute_dtype", "float16");
  Request changed = request;
  changed.add_layer(
      half, {.source = settings.find("bf16")->source, .implied_by = "Axolotl takes fp16 where torch finds no bf16"});
  return changed;
}

void resolve_tool(Resolver& resolver) {
  Job& job = resolver.job;
  if (resolver.settings.flag("gptq") && job.weights.quantization != Quantization::gptq)
    resolver.reject("gptq", "the model is no GPTQ checkpoint, which this key requires");
  if (!job.lora && resolver.settings.has("freeze_trainable_layers"))
    job.weights.trained_patterns = unfrozen_patterns(resolver);
  if (job.training.tool == TrainingTool::axolotl) resolve_axolotl(resolver);
  if (job.training.tool == TrainingTool::llamafactory) resolve_llamafactory(resolver);
}

}  // namespace memplan
