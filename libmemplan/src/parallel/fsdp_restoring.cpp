#include "parallel/fsdp_restoring.h"

#include <vector>

#include "spec/behaviour/distribution.h"
#include "torch/ops.h"

namespace memplan {
namespace {

using Tensors = std::vector<Tensor>;

bool is_full(const Job& job) { return job.parallelism.fsdp.state_dict_type == StateDictType::full; }
bool is_saved(const Job& job, const Parameter& parameter) { return !job.lora || parameter.trained; }

Tensor whole(Process& process, const Shape& shape, DType dtype, Place place) {
  return empty(process, shape, dtype, place, "checkpoint");
}

// A unit is gathered for as long as those inside it are loaded. Sharded entries are gathered besides.
void load_units(const Job& job, Module& module, const FlatOf& flat_of) {
  Tensors held;
  if (const FlatParameter* flat = flat_of(module); flat != nullptr && flat->is_sharded()) {
    const Scoped label(module.process().label, flat->label(Category::communication));
    const DType dtype = flat->shard().dtype();
    for (const Parameter* parameter : flat->parameters()) {
      if (is_full(job) || !is_saved(job, *parameter)) continue;
      held.push_back(whole(module.process(), parameter->value.shape(), dtype, Place::card0));
    }
    held.push_back(whole(module.process(), {flat->numel()}, dtype, Place::card0));
  }
  for (const auto& child : module.children()) load_units(job, *child, flat_of);
}

template <class Visit>
void for_each_flat(Module& root, const FlatOf& flat_of, const Visit& visit) {
  for (const Module* module : root.modules()) {
    if (const FlatParameter* flat = flat_of(*module)) visit(*flat);
  }
}

std::vector<DType> moments_of(const OptimizerState& optimizer, const Tensor& shard) {
  return optimizer.moments_of({shard.shape(), shard.dtype(), shard.place(), 0});
}

}  // namespace

void read_fsdp1_weights(const Job& job, Module& root, const FlatOf& flat_of) {
  Process& process = root.process();
  Tensors file;  // every rank reads it
  for_each_flat(root, flat_of, [&](const FlatParameter& flat) {
    if (job.lora && !flat.requires_grad()) return;
    const Scoped label(process.label, flat.label(Category::weights));
    file.push_back(
        whole(process, {is_full(job) ? flat.numel() : flat.shard().numel()}, flat.shard().dtype(), Place::host));
  });
  if (job.lora && is_full(job)) take_full_state_dict(job, root, flat_of);  // PEFT asks for the model's own keys
  load_units(job, root, flat_of);
}

void read_fsdp1_optimizer(const Job& job, Module& root, const FlatOf& flat_of, OptimizerState& optimizer,
                          std::span<const Trained> tensors) {
  if (!is_full(job) && !fsdp1_reads_sharded_optimizer(job.stack)) return;
  Process& process = root.process();
  const auto moments = [&](const FlatParameter& flat, std::int64_t size, Place place, Tensors& into) {
    if (!flat.requires_grad()) return;
    const Scoped label(process.label, flat.label(Category::optimizer));
    for (const DType dtype : moments_of(optimizer, flat.shard())) into.push_back(whole(process, {size}, dtype, place));
  };
  Tensors on_host;
  for_each_flat(root, flat_of, [&](const FlatParameter& flat) {
    if (is_full(job) && process.rank() == 0) moments(flat, flat.numel(), Place::host, on_host);
  });
  for_each_flat(root, flat_of, [&](const FlatParameter& flat) {
    Tensors passing;
    moments(flat, flat.numel(), Place::card0, passing);
    if (is_full(job)) moments(flat, flat.numel(), Place::host, passing);
    if (is_card(flat.shard().place())) moments(flat, flat.shard().numel(), Place::host, on_host);
  });
  optimizer.load(tensors);
}

void read_fsdp2_weights(const Job& job, std::span<const ShardedParameter* const> members) {
  Tensors on_host;
  for (const ShardedParameter* member : members) {
    if (!is_saved(job, *member->parameter)) continue;
    Process& process = member->shard.process();
    const Scoped label(process.label, member->parameter->label());
    const DType dtype = member->shard.dtype();
    if (is_card(member->shard.place())) on_host.push_back(whole(process, member->shard.shape(), dtype, Place::host));
    if (!is_full(job)) continue;
    if (process.rank() == 0) on_host.push_back(whole(process, member->shape, dtype, Place::host));
    scratch(whole(process, member->shape, dtype, Place::card0));
  }
}

// The state is first made by a step on gradients of zeros, and then replaced while it is still alive.
void read_fsdp2_optimizer(const Job& job, std::span<const ShardedParameter* const> members, OptimizerState& optimizer,
                          std::span<const Trained> tensors) {
  if (members.empty()) return;
  Process& process = members.front()->shard.process();
  {
    const auto category = categorized(process, Category::gradients);
    Tensors zeros;
    for (const Trained& tensor : tensors) zeros.push_back(whole(process, tensor.shape, tensor.dtype, tensor.place));
    process.reach(Milestone::first_optimizer_step);
    optimizer.step(tensors);
  }
  const auto category = categorized(process, Category::optimizer);
  Tensors file;
  for (const ShardedParameter* member : members) {
    if (!is_full(job) || !member->parameter->trained) continue;
    for (const DType dtype : optimizer.moments_of(as_trained(*member->parameter, member->shard))) {
      if (process.rank() == 0) file.push_back(whole(process, member->shape, dtype, Place::host));
      scratch(whole(process, member->shape, dtype, Place::card0));
    }
  }
  const Tensors shards = optimizer.copy_to_host();
  optimizer.load(tensors);
}

}  // namespace memplan
