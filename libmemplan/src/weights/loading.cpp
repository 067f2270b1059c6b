#include "weights/loading.h"

#include <algorithm>

#include "base/limits.h"
#include "spec/behaviour/loading.h"
#include "weights/device_map.h"
#include "weights/expert_loading.h"
#include "weights/quantization.h"
#include "weights/resizing.h"
#include "weights/stored_formats.h"

namespace memplan {
namespace {

// transformers reads a checkpoint in the order of its keys, with layer numbers compared as numbers.
void collect_in_key_order(const Module& module, std::vector<Parameter*>& found) {
  const std::ptrdiff_t first = std::ssize(found);
  for (const auto& parameter : module.own_parameters) {
    if (parameter->owner == &module) found.push_back(parameter.get());
  }
  if (reads_down_projection_first(module)) std::reverse(found.begin() + first, found.end());
  std::vector<const Module*> children;
  for (const auto& child : module.children()) children.push_back(child.get());
  if (module.class_name() != "ModuleList") std::ranges::sort(children, {}, &Module::name);
  for (const Module* child : children) collect_in_key_order(*child, found);
}

std::int64_t count_of(const std::vector<Parameter*>& parameters) {
  std::int64_t values = 0;
  for (const Parameter* parameter : parameters) values += parameter->shape.numel();
  return values;
}

std::vector<Parameter*> loading_order(const Job& job, CausalLm& model) {
  if (!maps_checkpoint(job.stack)) return model.parameters();
  std::vector<Parameter*> parameters;
  collect_in_key_order(model, parameters);
  constexpr Bytes most_in_a_shard = 5'000'000'000;
  const std::int64_t values = count_of(parameters);
  const bool one_shard =
      values * size_of(job.architecture.checkpoint_dtype.value_or(DType::float32)) <= most_in_a_shard;
  if (!one_shard && !loads_all_shards_at_once(job.stack)) {
    std::ranges::stable_partition(parameters, [&](const Parameter* each) { return each->owner != &model.head(); });
  }
  return parameters;
}

// A wrapper's plan is that of its language model, which has the head only if that is the embedding.
bool is_in_tensor_parallel_plan(const Job& job, const CausalLm& model, const Parameter& parameter) {
  const Architecture& architecture = model.architecture();
  if (!architecture.has_tensor_parallel_plan || model.in_tower(*parameter.owner)) return false;
  if (&parameter == &model.head().weight()) {
    return warm_up_splits_head(job.stack) && (architecture.towers.empty() || architecture.tied_embeddings);
  }
  return parameter.owner->kind() == ModuleKind::linear;
}

// One block as large as the model is taken and dropped, so that the weights need no cudaMalloc each. Once a process
// group is up, transformers before 5.20 counts the linear layers as if tensor parallelism split them.
void warm_up_allocator(const Job& job, CausalLm& model, const std::vector<Parameter*>& parameters,
                       const DeviceLayout& layout, Place place) {
  Process& process = model.process();
  const bool guesses = job.weights.quantization != Quantization::none && !warm_up_knows_quantized_sizes(job.stack);
  Bytes total = 0;
  for (const Parameter* parameter : parameters) {
    if (layout.place_of(*parameter) != place) continue;
    if (parameter->owner == &model.head() && warm_up_skips_head(job.stack)) continue;
    const bool split = warm_up_assumes_split_layers(job.stack) && !job.parallelism.splitting.at_load &&
                       is_in_tensor_parallel_plan(job, model, *parameter);
    const Bytes bytes =
        guesses ? parameter->shape.numel() * size_of(job.weights.dtype) : expected_bytes(job, model, *parameter);
    const bool tied = parameter == &model.head().weight() && parameter->owner != &model.head();
    if (tied && warm_up_counts_tied_head(job.stack)) total += bytes;
    total += bytes / (split ? job.parallelism.processes() : 1);
  }
  constexpr Bytes left_free = 12 * GiB / 10;
  const Bytes capacity = job.hardware.gpu_memory.value_or(limits::bytes);
  if (!process.asks_card_size(total + left_free, capacity >= total + left_free))
    total = std::max<Bytes>(capacity - left_free, 0);
  const Scoped label(process.label, {0, Category::weights});
  scratch(empty(process, {total / (guesses ? 4 : 2)}, DType::float16, place, "allocator_warmup"));
}

// The one shard of a pickled checkpoint that is in memory at a time; save_pretrained cut them at 10 GB.
Tensor read_shard(const Job& job, Process& process, const std::vector<Parameter*>& parameters) {
  if (maps_checkpoint(process.stack())) return {};
  const DType dtype = job.architecture.checkpoint_dtype.value_or(DType::float32);
  const std::int64_t values = count_of(parameters);
  const Scoped label(process.label, {0, Category::weights});
  return empty(process, {std::min(values, 10'000'000'000 / size_of(dtype))}, dtype, Place::host, "checkpoint_shard");
}

// Where a quantized model's weight waits to be sharded. Its scales stay on the card.
void park(const Job& job, Parameter& parameter) {
  const Process& process = parameter.owner->process();
  const bool zero3 = uses_zero(job) && job.parallelism.zero.init_partitioned;
  if (!quantized_weights_leave_card(job.stack) || !(loads_for_node(job) || zero3)) return;
  const bool kept_once = loads_for_node(job) && only_first_rank_keeps_quantized_model(job.stack);
  if (!parameter.quantized && !kept_once) return;
  parameter.move(kept_once && process.local_rank() != 0 ? Place::meta : Place::host, parameter.value.dtype());
}

// A weight in the checkpoint's own dtype stays in the file's pages, unless the model was built with weights to copy it
// into. Any other is converted on the host.
Tensor read_weight(const Job& job, const Parameter& parameter, const Shape& shape, Place destination) {
  Process& process = parameter.owner->process();
  const DType dtype = parameter.stays_fp32 ? DType::float32 : job.weights.dtype;
  const bool on_meta =
      always_builds_on_meta(job.stack) || job.weights.low_cpu_mem_usage || is_card(destination) || loads_for_node(job);
  const bool as_stored =
      on_meta && maps_checkpoint(job.stack) && dtype == job.architecture.checkpoint_dtype.value_or(DType::float32);
  const Tensor on_host = empty(process, shape, dtype, as_stored ? Place::mapped : Place::host, parameter.name);
  return is_card(destination) ? empty_like(on_host, dtype, destination, parameter.name) : on_host;
}

void load_parameter(const Job& job, const CausalLm& model, Parameter& parameter, Place destination, bool on_one_card) {
  const Weights& weights = job.weights;
  if (weights.from_config)
    return parameter.assign(empty(model.process(), parameter.shape, weights.dtype, Place::host, parameter.name));
  const bool quantizable = is_quantizable(job, model, parameter);
  if (quantizable && weights.prequantized) {
    load_quantized(weights, parameter, destination);
    return;
  }
  const auto read = is_dequantized_at_load(job, model, parameter) ? read_dequantized : read_weight;
  parameter.assign(
      read_converted(parameter, [&](const Shape& shape) { return read(job, parameter, shape, destination); }));
  if (!quantizable) return;
  const Tensor first_copy = on_one_card && quantizes_a_second_copy(job.stack) ? parameter.value : Tensor();
  if (first_copy) parameter.assign(empty_like(first_copy, parameter.name));
  quantize(weights, parameter);
  if (parameter.unpacks_when_read) model.process().empty_cache();
}

// Every weight, unquantized, as the loader's threads leave it on its card; the first comes last. How far ahead they get
// depends on the disk, and from the page cache they get all the way.
std::vector<Tensor> read_ahead(const Job& job, CausalLm& model, const std::vector<Parameter*>& parameters,
                               const DeviceLayout& layout) {
  std::vector<Tensor> ahead;
  if (!job.weights.loads_ahead || !uses_bitsandbytes(job.weights) || job.weights.prequantized) return ahead;
  for (const Parameter* parameter : parameters) {
    const Scoped label(model.process().label, parameter->label());
    ahead.push_back(
        empty(model.process(), parameter->shape, job.weights.dtype, layout.place_of(*parameter), "read_ahead"));
  }
  std::ranges::reverse(ahead);
  return ahead;
}

}  // namespace

void load_weights(const Job& job, CausalLm& model, bool mapped) {
  Process& process = model.process();
  use_stored_vocabulary(job, model);
  const std::vector<Parameter*> parameters = loading_order(job, model);

  const bool quantized = job.weights.quantization != Quantization::none;
  if (loads_for_node(job) && fsdp_overrides_device_map(job.stack)) mapped = false;
  const bool onto_card = mapped || quantized || job.parallelism.device_map != DeviceMap::none;
  const bool left_to_rank_zero =
      loads_for_node(job) && process.local_rank() != 0 && !quantized && !job.weights.from_config;
  const Place placeholders = waiting_ranks_fill_with_zeros(job.stack) ? Place::host : Place::untouched;
  const bool spread_by_trl = mapped && job.parallelism.visible_gpus > 1;
  const DeviceLayout layout(job, model, spread_by_trl ? DeviceMap::balanced : job.parallelism.device_map);
  if (onto_card && warms_up_allocator(job.stack, quantized) && !job.weights.quantizes_experts) {
    for (int index = 0; index < layout.cards(); ++index) warm_up_allocator(job, model, parameters, layout, card(index));
  }
  if (!left_to_rank_zero || waiting_ranks_load_and_discard(job.stack)) {
    const Tensor shard = read_shard(job, process, parameters);
    std::vector<Tensor> ahead = read_ahead(job, model, parameters, layout);
    for (Parameter* parameter : parameters) {
      const Scoped label(process.label, parameter->label());
      if (!ahead.empty()) ahead.pop_back();
      load_parameter(job, model, *parameter, onto_card ? layout.place_of(*parameter) : Place::host,
                     layout.cards() == 1);
      if (quantized) park(job, *parameter);
    }
  }
  std::vector<Tensor> discarded;  // `named_parameters` remembers each one until its loop ends
  if (left_to_rank_zero) {
    for (Parameter* parameter : model.parameters()) {
      const Scoped label(process.label, parameter->label());
      discarded.push_back(parameter->value);
      parameter->assign(empty(process, parameter->shape, job.weights.dtype, placeholders, parameter->name));
    }
  }
  if (left_to_rank_zero && job.architecture.tied_embeddings) {  // the head is filled too, and only then tied
    const Parameter& head = model.head().weight();
    const Scoped label(process.label, {model.head().scope(), head.category});
    scratch(empty_like(head.value, head.name));
  }
  discarded.clear();
}

void move_to(Module& module, Place place) {
  for (Parameter* parameter : module.parameters()) parameter->move(place, parameter->value.dtype());
}

}  // namespace memplan
