// What Unsloth decides (unsloth/models/loader.py and rl.py, unsloth/trainer.py), and what of it is not modelled.
#include "resolve/unsloth.h"

#include <fmt/core.h>

#include "base/text.h"
#include "kernels/unsloth/model.h"
#include "trainers/unsloth.h"

namespace memplan {
namespace {

constexpr std::string_view families_written_by_hand = "llama mistral qwen2 qwen3 gemma";
constexpr std::string_view gemma3_families = "gemma3 gemma3_text";
constexpr std::int64_t least_offloaded_length = 512;

bool compiles_whole_layers(const Stack& stack) { return stack.torch >= Version{2, 7}; }

bool is_gemma3(const Job& job) { return is_listed(job.architecture.model_type, gemma3_families); }

bool is_unsloth_sft(const Resolver& resolver) {
  return trainer_meant(resolver.settings) == "sft" && resolver.tool.traits.name.empty();
}

// On these it may find a job so small that padded rows in compiled layers are quicker, and those hold more.
bool may_choose_padding(const Card& card) {
  return !card.rocm && is_listed(std::to_string(card.compute_capability), "75 80 89 120");
}

std::string_view allocator_of_unsloth(const Stack& stack) {
  return stack.torch >= Version{2, 10}
             ? "expandable_segments:True"
             : "expandable_segments:True,roundup_power2_divisions:[32:256,64:128,256:64,>:32]";
}

class Amendments {
 public:
  explicit Amendments(Resolver& resolver) : resolver_(resolver), request_(resolver.request()) {}

  void set(Key key, Value value, std::string why) {
    if (resolver_.settings.has(key) && resolver_.settings.value(key) == value) return;
    request_.add_layer(Value::Object{{std::string(key.name()), std::move(value)}},
                       {.source = "Unsloth", .implied_by = std::move(why)});
  }
  void by_default(Key key, Value value, std::string why = "Unsloth's default") {
    if (!resolver_.settings.has(key)) set(key, std::move(value), std::move(why));
  }
  void apply() { resolver_.amend(std::move(request_)); }

 private:
  Resolver& resolver_;
  Request request_;
};

void add_precision(Resolver& resolver, Amendments& amendments) {
  const Settings& settings = resolver.settings;
  const bool has_bf16 = resolver.job.hardware.card.compute_capability >= 80;
  std::string dtype(settings.text("dtype"));
  if (!settings.has("dtype") || dtype == "auto" || (dtype == "bfloat16" && !has_bf16)) {
    const bool asked_by_tool = !resolver.tool.traits.name.empty() && settings.flag("fp16");
    dtype = has_bf16 && !asked_by_tool ? "bfloat16" : "float16";
    amendments.set("dtype", dtype, asked_by_tool ? "the tool follows `fp16`" : "Unsloth's choice for this card");
  }
  if (dtype == "float32") return resolver.refuse("dtype", "Unsloth in float32");
  const Key same = dtype == "bfloat16" ? Key("bf16") : Key("fp16");
  const Key other = dtype == "bfloat16" ? Key("fp16") : Key("bf16");
  if (settings.flag(other))
    resolver.reject(other, fmt::format("Unsloth loads the model in {}, and stops on this", dtype));
  amendments.set(same, true, "Unsloth follows the model's dtype");
  if (!settings.flag("load_in_4bit")) return;
  amendments.by_default("bnb_4bit_compute_dtype", dtype);
  amendments.by_default("bnb_4bit_quant_storage", "uint8");
  amendments.by_default("bnb_4bit_use_double_quant", true);
  if (!resolver.job.architecture.towers.empty())
    amendments.by_default("llm_int8_skip_modules", Value::Array{"lm_head", "vision_tower", "multi_modal_projector"});
}

void add_defaults_of_sft(Resolver& resolver, Amendments& amendments) {
  const Settings& settings = resolver.settings;
  amendments.by_default("per_device_train_batch_size", 4);
  amendments.by_default("gradient_accumulation_steps", 2);
  amendments.by_default("optim", "adamw_8bit");
  amendments.by_default("weight_decay", 0.001);
  amendments.by_default("loss_type", "nll");
  if (settings.text("eval_strategy") != "no") amendments.by_default("per_device_eval_batch_size", 4);
  if (!resolver.job.architecture.towers.empty()) {
    amendments.set("padding_free", false, "Unsloth pads the rows of a model with a processor");
    if (settings.flag("packing")) amendments.set("packing", false, "Unsloth ignores it for a model with a processor");
  } else if (settings.flag("packing")) {
    amendments.set("padding_free", true, "Unsloth flattens packed rows");
  } else if (may_choose_padding(resolver.job.hardware.card)) {
    amendments.by_default("padding_free", false, "on this card Unsloth may pad short rows, which takes more");
  } else {
    amendments.by_default("padding_free", true);
  }
}

void refuse_models_beyond_unsloth(Resolver& resolver) {
  const Job& job = resolver.job;
  const std::string& family = job.architecture.model_type;
  const bool is_known = (is_listed(family, families_written_by_hand) || is_gemma3(job)) &&
                        !job.architecture.family.from_user && !job.architecture.learned;
  if (!is_known) return resolver.refuse("use_unsloth", fmt::format("Unsloth with the family {}", quote(family)));
  if (job.weights.quantization != Quantization::none && job.weights.quantization != Quantization::bnb4)
    resolver.refuse(job.weights.prequantized ? Key("model") : Key("load_in_8bit"), "this quantization under Unsloth");
  if (job.weights.dtype == DType::float16 && (is_gemma3(job) || !job.lora)) {
    resolver.refuse("use_unsloth", fmt::format("Unsloth's float32 in place of float16, for {},",
                                               job.lora ? "Gemma 3" : "full fine-tuning"));
  }
  if (job.architecture.attention_dropout > 0) resolver.refuse("model", "attention's dropout under Unsloth");
}

void refuse_methods_beyond_unsloth(Resolver& resolver) {
  const Job& job = resolver.job;
  const Training& training = job.training;
  const auto refuse_if = [&](bool present, Key key, std::string_view what) {
    if (present)
      resolver.refuse(resolver.settings.has(key) ? key : Key("use_unsloth"), fmt::format("Unsloth with {}", what));
  };
  refuse_if(!is_listed(training.trainer.name, "sft transformers"), "trainer",
            fmt::format("the {} trainer", training.trainer.name));
  refuse_if(job.parallelism.processes() > 1 || job.parallelism.visible_gpus > 1 || uses_fsdp(job) || uses_zero(job),
            "use_unsloth", "several cards, FSDP or DeepSpeed");
  refuse_if(job.images.has_value(), "images_per_row", "images");
  refuse_if(!training.kernels.empty(), "use_liger_kernel", "another library of kernels");
  refuse_if(uses_tool(training) && !training.tool.takes_unsloth, "use_unsloth", "this tool");
  refuse_if(training.weighted_loss != WeightedLoss::none, "loss_type", "this loss");
  refuse_if(training.label_smoothing, "label_smoothing_factor", "label smoothing");
  refuse_if(training.chunked_loss, "loss_type", "TRL's chunked loss");
  refuse_if(training.activation_offloading, "activation_offloading", "TRL's offloading");
  refuse_if(training.checkpoint_options.every_n_layers > 1 || training.selective_checkpointing ||
                training.checkpoint_options.offload != CheckpointOffload::none,
            "use_unsloth", "further options of checkpointing");
  refuse_if(job.evaluation && job.evaluation->keeps_logits, "compute_metrics", "metrics of logits");
  refuse_if(job.lora && job.lora->dora, "use_dora", "DoRA");
  refuse_if(job.lora && !job.lora->target_parameters.empty(), "lora_target_parameters", "adapters on parameters");
  refuse_if(job.lora && job.lora->init != LoraInit::plain, "use_unsloth", "this initialisation of adapters");
  refuse_if(job.lora && (!job.lora->tokens.empty() || !job.lora->unfrozen.empty()), "use_unsloth",
            "tokens or parameters that are trained beside adapters");
  refuse_if(job.optimizer.projection.layerwise, "optim", "an optimizer that steps layer by layer");
  refuse_if(job.weights.prepare_for_kbit, "prepare_model_for_kbit_training", "PEFT's own preparation");
}

// An adapter that is asked for on either end becomes a trained copy.
void move_ends_to_saved_modules(Lora& lora) {
  for (const char* end : {"embed_tokens", "lm_head"}) {
    if (std::erase(lora.targets, end) > 0 && std::ranges::count(lora.modules_to_save, end) == 0)
      lora.modules_to_save.emplace_back(end);
  }
}

bool offloads_layer_inputs(Resolver& resolver) {
  const Job& job = resolver.job;
  if (job.training.checkpointing == Checkpointing::none || job.batch.cut_length < least_offloaded_length) return false;
  return uses_tool(job.training) || resolver.given_or("use_unsloth_gc", true, "Unsloth's default");
}

void doubt_other_release(Resolver& resolver) {
  const std::string known = fmt::format("{}.{}", unsloth_release.major, unsloth_release.minor);
  if (resolver.stack.transformers < unsloth_oldest_transformers ||
      resolver.stack.transformers > unsloth_newest_transformers) {
    resolver.notice(
        "not-counted",
        fmt::format("{}: Unsloth {} takes only transformers {} to {}", resolver.where("versions.transformers"), known,
                    to_text(unsloth_oldest_transformers), to_text(unsloth_newest_transformers)),
        "what Unsloth does with this transformers");
  }
  const std::string given = plain_text(resolver.settings.value("versions.unsloth"));
  if (!resolver.settings.has("versions.unsloth")) {
    resolver.assume("versions.unsloth", known, "the one release that is known");
  } else if (given != known && !given.starts_with(known + ".")) {
    resolver.notice("not-counted",
                    fmt::format("{}: the answer is for Unsloth {}, and other releases have other kernels",
                                resolver.where("versions.unsloth"), known),
                    "what this release of Unsloth takes");
  }
}

// LLaMA-Factory has a reentrant checkpoint of that name, which copies its input to pinned memory and back.
void resolve_checkpoint_named_after_unsloth(Resolver& resolver) {
  Training& training = resolver.job.training;
  const Entry* entry = resolver.settings.find("use_unsloth_gc");
  if (!training.tool.takes_unsloth) return resolver.reaches_nothing(entry, "`use_unsloth` is not set");
  if (training.checkpointing == Checkpointing::none) return resolver.reaches_nothing(entry, "checkpointing is off");
  if (resolver.job.architecture.learned || resolver.job.images || runs_fsdp(resolver.job, 2))
    return resolver.refuse("use_unsloth_gc", "offloading checkpoints with a learned family, images or FSDP2");
  training.checkpointing = Checkpointing::reentrant;
  training.checkpoint_options.offload = CheckpointOffload::compute_stream;
}

}  // namespace

void add_settings_of_unsloth(Resolver& resolver) {
  if (!resolver.settings.flag("use_unsloth")) return;
  Amendments amendments(resolver);
  add_precision(resolver, amendments);
  if (is_unsloth_sft(resolver)) add_defaults_of_sft(resolver, amendments);
  if (!longest_row_given(resolver.settings)) amendments.by_default("max_length", 2048);
  if (resolver.tool.traits.name.empty()) {
    amendments.by_default("gradient_checkpointing", true);
  } else {
    amendments.set("gradient_checkpointing", true, "the tool asks Unsloth for it");
  }
  amendments.set("gradient_checkpointing_kwargs.use_reentrant", true, "Unsloth's checkpoints are");
  amendments.set("attn_implementation", "sdpa", "Unsloth picks its own; flash-attn and xformers take about as much");
  amendments.set("device_map", "cuda", "Unsloth loads the model onto the card");
  if (resolver.settings.flag("use_peft") || resolver.settings.flag("peft_in_script")) {
    amendments.by_default("lora_r", 16);
    amendments.by_default("lora_dropout", 0.0);
    amendments.by_default("lora_target_modules",
                          Value::Array{"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"});
    amendments.set("peft_in_script", true, "Unsloth adds the adapters");
  }
  amendments.by_default("pytorch_cuda_alloc_conf", std::string(allocator_of_unsloth(resolver.stack)),
                        "importing Unsloth sets it");
  const bool had_options = resolver.settings.has("pytorch_cuda_alloc_conf");
  amendments.apply();
  if (!had_options) resolver.job.allocator = parse_allocator_options(allocator_of_unsloth(resolver.stack));
}

void resolve_unsloth(Resolver& resolver) {
  Job& job = resolver.job;
  if (!resolver.settings.flag("use_unsloth")) {
    if (resolver.settings.flag("use_unsloth_gc")) resolve_checkpoint_named_after_unsloth(resolver);
    return;
  }
  refuse_models_beyond_unsloth(resolver);
  refuse_methods_beyond_unsloth(resolver);
  doubt_other_release(resolver);
  if (job.lora) move_ends_to_saved_modules(*job.lora);
  job.unsloth = Unsloth{
      .handwritten = job.lora && !is_gemma3(job) && resolver.settings.text("unsloth_loader") == "FastLanguageModel",
      .offloads_inputs = offloads_layer_inputs(resolver),
      .adapters_drop = job.lora && job.lora->dropout > 0,
      .flex_attention = is_gemma3(job),
      .makes_logits = is_gemma3(job)};
  if (!job.unsloth->handwritten && !compiles_whole_layers(job.stack)) {
    resolver.notice("not-counted",
                    "Before torch 2.7, Unsloth compiles this model's modules one by one, which holds more.",
                    "the activations between compiled modules");
  }
  job.architecture.blocks = unsloth_blocks;
  job.weights.loads_ahead = false;
  job.weights.upcast_norms = job.weights.upcast_norms || !job.lora || is_gemma3(job);
  job.training.trainer.make = make_unsloth_trainer;
  job.training.hooks_input_gradients = true;
  job.training.fused_head = job.training.hub_kernels = job.training.use_cache = false;
  // It cuts the rows itself, and has a loss of its own.
  resolver.conflicts.padding_free_with_limit = resolver.conflicts.fused_head_with_adapter = false;
  resolver.conflicts.chunked_loss_too_new = resolver.conflicts.hub_kernels_offline = false;
}

}  // namespace memplan
