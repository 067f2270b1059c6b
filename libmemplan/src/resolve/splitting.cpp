// The axes of the mesh that split a row or a layer. accelerate's `parallelism_config` names them all, but splits only
// rows; a layer is split by `from_pretrained`.
#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "resolve/resolver.h"
#include "spec/behaviour/splitting.h"

namespace memplan {
namespace {

constexpr Key context_key = "parallelism_config.cp_size";
constexpr Key sequence_key = "parallelism_config.sp_size";
constexpr Key tensor_key = "parallelism_config.tp_size";

// The sizes of the data axes. Under a tool, the ranks that are left over shard.
struct DataAxes {
  std::int64_t replicas = 1;
  std::int64_t shards = 1;
};

int size_asked(Resolver& resolver, Key key) {
  const Settings& settings = resolver.settings;
  const std::int64_t size = settings.integer(key);
  if (size == 1) return 1;
  const Entry* given = settings.find(key);
  if (given->spelling.starts_with("env.") && !settings.flag("env.ACCELERATE_USE_PARALLELISM_CONFIG")) {
    resolver.reaches_nothing(given, "ACCELERATE_USE_PARALLELISM_CONFIG is not set");
    return 1;
  }
  if (given->reader == Reader::launcher && given->spelling == key.name()) {
    resolver.reaches_nothing(given, "accelerate's config takes it only with `parallelism_config_` in front");
    return 1;
  }
  return static_cast<int>(size);
}

void split_along(Resolver& resolver, Axis axis, int size, Key key) {
  Mesh& mesh = resolver.job.parallelism.mesh;
  if (mesh.data_ranks() % size != 0) {
    resolver.reject(key, fmt::format("the {} ranks of `num_processes` do not fall into groups of {}", mesh.ranks(),
                                     std::int64_t{size} * (mesh.ranks() / mesh.data_ranks())));
  }
  mesh.split(axis, size);
  resolver.splits_work = true;
}

// The ranks that are left take the data axes. Sizes that say otherwise stop the run.
int shards_among_rest(Resolver& resolver, const DataAxes& given) {
  const Mesh& mesh = resolver.job.parallelism.mesh;
  const int rest = mesh.data_ranks();
  if (given.replicas * given.shards != rest) {
    const std::int64_t in_sizes = given.replicas * given.shards * (mesh.ranks() / rest);
    resolver.conflicts.ranks_in_sizes = static_cast<int>(std::min<std::int64_t>(in_sizes, limits::ranks + 1));
  }
  return rest % given.replicas == 0 ? static_cast<int>(rest / given.replicas) : rest;
}

DataAxes accelerates_data_axes(const Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const std::int64_t replicas = settings.integer("parallelism_config.dp_replicate_size");
  const std::int64_t rest = resolver.job.parallelism.mesh.data_ranks();
  const std::int64_t fallback = uses_tool(resolver.job.training) ? std::max<std::int64_t>(rest / replicas, 1) : 1;
  return {replicas, settings.given<std::int64_t>("parallelism_config.dp_shard_size").value_or(fallback)};
}

// Attention as Llama's: one call, on heads that are alike, from a module called `self_attn`.
bool has_plain_attention(const Job& job) {
  const Architecture& model = job.architecture;
  return !model.learned && !model.details && !model.latent_attention && !model.linear_attention &&
         model.towers.empty() && model.family.sdpa.contains(job.stack.transformers);
}

void refuse_what_no_split_has(Resolver& resolver, Key key, std::string_view what) {
  const Job& job = resolver.job;
  const TrainerTraits& trainer = job.training.trainer;
  if (trainer.of_trl && !trainer.has_sft_config) resolver.refuse(key, fmt::format("{} with this trainer", what));
  if (!has_plain_attention(job)) resolver.refuse(key, fmt::format("{} for this model family", what));
}

// ---- Rows

void split_by_ring(Resolver& resolver, int size) {
  Job& job = resolver.job;
  if (!context_parallelism_is_modelled(job.stack))
    resolver.refuse(context_key, "context parallelism before transformers 4.57, accelerate 1.12 or torch 2.9");
  if (job.training.selective_checkpointing)
    resolver.refuse(context_key, "context parallelism with selective checkpointing");
  split_along(resolver, Axis::context, size, context_key);
  const bool passes_round = resolver.settings.text("parallelism_config.cp_comm_strategy") == "alltoall";
  job.parallelism.splitting.rotation = passes_round ? Rotation::all_to_all : Rotation::all_gather;
  resolver.conflicts.split_attention = std::exchange(job.training.attention, Attention::sdpa) != Attention::sdpa;
}

void split_context(Resolver& resolver, int size) {
  refuse_what_no_split_has(resolver, context_key, "context parallelism");
  if (uses_zero(resolver.job)) return resolver.refuse(context_key, "PyTorch's context parallelism under DeepSpeed");
  if (resolver.tool.review_split_rows != nullptr) {
    resolver.tool.review_split_rows(resolver, size);
    resolver.job.parallelism.splitting.ulysses = UlyssesLibrary::ringmaster;
    return split_along(resolver, Axis::sequence, size, context_key);
  }
  if (uses_fsdp(resolver.job)) return split_by_ring(resolver, size);
  resolver.conflicts.split = SplitConflict::context_without_fsdp2;
}

// DeepSpeed wraps the attention that it is told of, and that must be the model's.
void match_ulysses_attention(Resolver& resolver) {
  const Key key = "parallelism_config.sp_attn_implementation";
  Job& job = resolver.job;
  const bool by_launcher = resolver.settings.text("distributed_type") == "DEEPSPEED" && !uses_tool(job.training);
  std::string_view told = resolver.settings.text(key);
  if (told.empty() && by_launcher) told = resolver.assume(key.name(), "sdpa", "accelerate's default");
  if (job.training.attention == Attention::eager) {
    job.training.attention = Attention::sdpa;
    resolver.conflicts.split_attention = true;
  } else if (!told.empty()) {
    resolver.conflicts.split_attention = (told == "sdpa") != (job.training.attention == Attention::sdpa);
  }
}

void split_sequence(Resolver& resolver, int size) {
  Job& job = resolver.job;
  refuse_what_no_split_has(resolver, sequence_key, "Ulysses");
  if (!uses_zero(job)) {
    resolver.conflicts.split = SplitConflict::ulysses_without_deepspeed;
    return;
  }
  if (!ulysses_is_modelled(job.stack))
    resolver.refuse(sequence_key, "Ulysses before transformers 5.12, accelerate 1.14 or DeepSpeed 0.19.2");
  if (job.training.label_smoothing) resolver.refuse(sequence_key, "Ulysses with label smoothing");
  if (!ulysses_divides(job.architecture, size)) {
    resolver.conflicts.split = SplitConflict::heads_for_ulysses;
    return;
  }
  split_along(resolver, Axis::sequence, size, sequence_key);
  shards_among_rest(resolver, accelerates_data_axes(resolver));  // ZeRO shards over all ranks, whatever they say
  match_ulysses_attention(resolver);
}

// ---- Layers

// The sizes of a `DistributedConfig`.
struct AtLoad {
  std::int64_t tensors = 1;
  DataAxes data;

  bool splits() const { return tensors > 1 || data.replicas > 1 || data.shards > 1; }
  Key key() const {
    if (tensors > 1) return "distributed_config.tp_size";
    return data.shards > 1 ? Key("distributed_config.fsdp_size") : Key("distributed_config.dp_replicate_size");
  }
};

AtLoad sizes_at_load(Resolver& resolver, int of_accelerate) {
  const Settings& settings = resolver.settings;
  const Job& job = resolver.job;
  AtLoad sizes{
      std::max<std::int64_t>(settings.integer("distributed_config.tp_size"), 1),
      {settings.integer("distributed_config.dp_replicate_size"), settings.integer("distributed_config.fsdp_size")}};
  const Value& plan = settings.value("distributed_config.tp_plan");
  if (!is_off(plan) && plan != Value("auto"))
    resolver.refuse("distributed_config.tp_plan", "a plan of tensor parallelism other than `auto`");
  if (!is_off(plan) && settings.integer("distributed_config.tp_size") == 0) {
    const std::int64_t rest = job.parallelism.processes() / (sizes.data.replicas * sizes.data.shards);
    sizes.tensors = resolver.assume("distributed_config.tp_size", std::max<std::int64_t>(rest, 1),
                                    "`tp_plan` takes all the ranks that are left");
  }
  const bool loading_is_known = settings.has("model_in_script") || resolver.runs_script_of_trl();
  if (of_accelerate > 1 && !sizes.splits() && job.parallelism.ddp.enabled && !loading_is_known) {
    sizes.tensors = resolver.assume("distributed_config.tp_size", of_accelerate,
                                    "`parallelism_config.tp_size` runs only if the script loads the model so");
  }
  return sizes;
}

void refuse_what_loading_lacks(Resolver& resolver, const AtLoad& sizes) {
  const Job& job = resolver.job;
  const Stack& stack = job.stack;
  const auto refuse_if = [&](bool present, std::string_view how) {
    if (present) resolver.refuse(sizes.key(), fmt::format("splitting a model as it is loaded {}", how));
  };
  const bool has_data_axes = sizes.data.replicas * sizes.data.shards > 1;
  refuse_what_no_split_has(resolver, sizes.key(), "splitting a model as it is loaded");
  refuse_if(job.architecture.mixture != nullptr, "for a mixture of experts");
  refuse_if(!tensor_parallelism_is_modelled(stack), "before transformers 5.17");
  refuse_if(has_data_axes && !trainer_knows_sharding_at_load(stack), "with FSDP2, before transformers 5.19,");
  refuse_if(sizes.data.replicas > 1 && !loading_makes_replicas(stack), "with replicas, before transformers 5.23,");
  refuse_if(uses_zero(job), "under DeepSpeed");
  refuse_if(job.weights.quantization != Quantization::none || job.weights.dequantized_from != Quantization::none,
            "with quantized weights");
  refuse_if(job.weights.resizing || job.weights.from_config, "with resized or new weights");
  refuse_if(!job.training.kernels.empty(), "with a library of kernels");
  refuse_if(job.optimizer.kind != OptimizerKind::adamw || !is_built_in(job.optimizer) ||
                job.optimizer.implementation == OptimizerImplementation::bitsandbytes,
            "with an optimizer other than PyTorch's AdamW");
  refuse_if(job.training.autocast == DType::float16, "in fp16");
  if (!job.lora) return;
  const auto is_an_end = [](const std::string& name) {
    return name.ends_with("lm_head") || name.ends_with("embed_tokens");
  };
  refuse_if(job.lora->dora || !job.lora->modules_to_save.empty() || !job.lora->target_parameters.empty() ||
                std::ranges::any_of(job.lora->targets, is_an_end) || targets_path(*job.lora, "lm_head") ||
                targets_path(*job.lora, "model.embed_tokens"),
            "with more than plain LoRA in its layers");
  refuse_if(sizes.tensors > 1 && (!peft_adapts_split_layers(stack) || !trainer_knows_sharding_at_load(stack)),
            "with LoRA, before PEFT 0.22 or transformers 5.19,");
}

// Returns whether the ranks can share the layers.
bool review_tensor_plan(Resolver& resolver, const AtLoad& sizes) {
  const Architecture& model = resolver.job.architecture;
  if (!model.has_tensor_parallel_plan || model.qk_norm == QkNorm::all_heads)
    resolver.refuse(sizes.key(), "tensor parallelism for this model family");
  if (model.heads % sizes.tensors != 0 || model.kv_heads % sizes.tensors != 0) {
    resolver.conflicts.split = SplitConflict::heads_for_tensors;
    return false;
  }
  if (model.vocab_size % sizes.tensors != 0 || model.intermediate_size % sizes.tensors != 0)
    resolver.refuse(sizes.key(), "tensor parallelism that does not divide the vocabulary and the MLP's width");
  return true;
}

void split_at_load(Resolver& resolver, const AtLoad& sizes) {
  Job& job = resolver.job;
  Parallelism& parallelism = job.parallelism;
  refuse_what_loading_lacks(resolver, sizes);
  const bool takes_every_rank = sizes.tensors == parallelism.processes();
  if (uses_tool(job.training) &&
      (!takes_every_rank || uses_fsdp(job) || job.lora || job.architecture.tied_embeddings)) {
    return resolver.refuse(
        sizes.key(), fmt::format("{}'s tensor parallelism beside other sharding, with adapters or with tied embeddings",
                                 resolver.tool.title));
  }
  if (uses_fsdp(job) && takes_every_rank && fsdp2_needs_axis_to_shard(job.stack)) {
    resolver.conflicts.split = SplitConflict::tensors_under_fsdp;
    return;
  }
  if (uses_fsdp(job))
    return resolver.refuse(
        sizes.key(), "accelerate's FSDP on a model that was split as it was loaded (give `fsdp_size` in its place)");
  if (uses_zero(job) || (sizes.tensors > 1 && !review_tensor_plan(resolver, sizes))) return;
  split_along(resolver, Axis::tensor, static_cast<int>(sizes.tensors), sizes.key());
  parallelism.mesh.split(Axis::shard, shards_among_rest(resolver, sizes.data));
  parallelism.ddp = {};
  if (!trainer_groups_parameters_by_mesh(job.stack)) job.optimizer.implementation = OptimizerImplementation::one_by_one;
  parallelism.splitting.at_load = true;
  parallelism.splitting.gathers_in_bf16 = resolver.settings.flag("distributed_config.fsdp_mixed_precision");
}

// accelerate splits no layer itself. Under FSDP2 it only gives these ranks the same rows.
void repeat_along_tensors(Resolver& resolver, int size) {
  const bool has_axis_to_shard = resolver.job.parallelism.mesh.data_ranks() > size || resolver.splits_work;
  if (uses_zero(resolver.job)) return resolver.refuse(tensor_key, "tensor parallelism under DeepSpeed");
  if (uses_fsdp(resolver.job) && has_axis_to_shard) {
    refuse_what_no_split_has(resolver, tensor_key, "tensor parallelism");
    return split_along(resolver, Axis::tensor, size, tensor_key);
  }
  resolver.conflicts.split =
      uses_fsdp(resolver.job) ? SplitConflict::tensors_under_fsdp : SplitConflict::tensors_not_split;
}

// ---- Once FSDP is resolved

void shard_beside_split(Resolver& resolver) {
  Parallelism& parallelism = resolver.job.parallelism;
  Mesh& mesh = parallelism.mesh;
  Fsdp& fsdp = parallelism.fsdp;
  if (fsdp.version == 1) {
    if (mesh.size(Axis::context) == 1) resolver.refuse("fsdp_config.version", "splitting rows or layers under FSDP1");
    resolver.conflicts.split = SplitConflict::context_without_fsdp2;
    mesh = Mesh(mesh.ranks());
    if (fsdp.sharding != FsdpSharding::no_shard) mesh.split(Axis::shard, mesh.ranks());
    return;
  }
  mesh.split(Axis::shard, shards_among_rest(resolver, accelerates_data_axes(resolver)));
  if (mesh.size(Axis::replicate) == 1) return;
  fsdp.sharding = reshards(fsdp.sharding) ? FsdpSharding::hybrid_shard : FsdpSharding::hybrid_shard_zero2;
  if (mesh.size(Axis::shard) > 1) return;
  if (mesh.size(Axis::context) > 1) {
    resolver.conflicts.split = SplitConflict::context_with_only_replicas;
  } else {
    resolver.refuse("parallelism_config.dp_replicate_size",
                    "splitting rows or layers beside replicas and no `dp_shard_size`");
  }
}

void review_split_at_load(Resolver& resolver) {
  Job& job = resolver.job;
  if (job.parallelism.device_map != DeviceMap::none && resolver.settings.has("device_map"))
    resolver.conflicts.split_with_device_map = job.parallelism.layer_parts() > 1;
  job.parallelism.device_map = DeviceMap::none;
  resolver.conflicts.device_map_distributed = false;  // the rank's own card takes its place
  if (job.training.activation_offloading)
    resolver.refuse("activation_offloading", "offloading the activations of a model that was split as it was loaded");
  if (job.resuming) resolver.refuse("resume_from_checkpoint", "resuming a model that was split as it was loaded");
  if (job.saving && job.saving->loads_best)
    resolver.refuse("load_best_model_at_end", "reading weights into a model that was split as it was loaded");
  if (job.saving && !trainer_knows_sharding_at_load(job.stack))
    resolver.refuse("save_strategy", "saving a model that was split as it was loaded, before transformers 5.19,");
}

}  // namespace

void resolve_splitting(Resolver& resolver) {
  const int context = size_asked(resolver, context_key);
  const int sequence = size_asked(resolver, sequence_key);
  const int tensors = size_asked(resolver, tensor_key);
  if (const AtLoad sizes = sizes_at_load(resolver, tensors); sizes.splits()) {
    if (context * std::int64_t{sequence} > 1 || resolver.settings.integer("parallelism_config.dp_replicate_size") > 1)
      return resolver.refuse(sizes.key(),
                             "splitting a model as it is loaded, beside another axis of `parallelism_config`,");
    if (tensors > 1 && sizes.tensors == 1)
      return resolver.refuse(tensor_key, "an axis that the `DistributedConfig` lacks");
    return split_at_load(resolver, sizes);
  }
  if (context > 1 && sequence > 1) {
    resolver.conflicts.split = SplitConflict::context_and_ulysses;
    return;
  }
  if (context > 1) split_context(resolver, context);
  if (sequence > 1) split_sequence(resolver, sequence);
  if (tensors > 1 && resolver.conflicts.split == SplitConflict::none) repeat_along_tensors(resolver, tensors);
}

void review_splitting(Resolver& resolver) {
  Job& job = resolver.job;
  if (!resolver.splits_work) return;
  if (job.parallelism.splitting.at_load) return review_split_at_load(resolver);
  if (uses_fsdp(job)) shard_beside_split(resolver);
  const Zero& zero = job.parallelism.zero;
  if (zero.enabled && (zero.stage == 0 || !zero.reduce_scatter || !zero.contiguous_gradients))
    resolver.refuse(sequence_key, "Ulysses at ZeRO's stage 0, or without `reduce_scatter` or `contiguous_gradients`,");
  const int ring = job.parallelism.mesh.size(Axis::context);
  if (ring > 1 && !ring_always_balances(job.stack) && job.batch.length % (2 * ring) == ring) {
    resolver.refuse(context_key,
                    fmt::format("a ring that is not balanced, since its rows are no multiple of {},", 2 * ring));
  }
}

}  // namespace memplan
