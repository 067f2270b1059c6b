#include "train/weights/loading.h"

#include <algorithm>

#include "train/weights/quantization.h"

namespace memplan {
namespace {

// transformers reads a checkpoint in the order of its keys, with layer numbers compared as numbers.
void collect_in_key_order(const Module& module, std::vector<Parameter*>& found) {
  for (const auto& parameter : module.own_parameters) {
    if (parameter->owner == &module) found.push_back(parameter.get());
  }
  std::vector<const Module*> children;
  for (const auto& child : module.children()) children.push_back(child.get());
  if (module.class_name() != "ModuleList") std::ranges::sort(children, {}, &Module::name);
  for (const Module* child : children) collect_in_key_order(*child, found);
}

// One block as large as the model is taken and dropped, so that the weights need no cudaMalloc each. Once a process
// group is up, transformers counts the linear layers as if tensor parallelism split them.
void warm_up_allocator(CausalLm& model, const std::vector<Parameter*>& parameters) {
  Process& process = model.process();
  const Job& job = process.job();
  Bytes total = 0;
  for (const Parameter* parameter : parameters) {
    const bool split = parameter->owner->kind() == ModuleKind::linear || parameter == &model.head().weight();
    total += expected_bytes(model, *parameter) / (split ? job.parallelism.processes : 1);
  }
  constexpr Bytes left_free = 12 * GiB / 10;
  if (job.hardware.gpu_memory) total = std::clamp<Bytes>(*job.hardware.gpu_memory - left_free, 0, total);
  const Scoped label(process.label, {0, Category::weights});
  empty(process, {total / 2}, DType::float16, Place::card0, "allocator_warmup");
}

// A weight in the checkpoint's own dtype stays in the file's pages. Any other is converted on the host.
Tensor read_weight(const Parameter& parameter, Place destination) {
  Process& process = parameter.owner->process();
  const Job& job = process.job();
  const DType dtype = job.weights.dtype;
  const bool as_stored = dtype == job.architecture.checkpoint_dtype.value_or(DType::float32);
  const Tensor on_host =
      empty(process, parameter.shape, dtype, as_stored ? Place::mapped : Place::host, parameter.name);
  return is_card(destination) ? empty_like(on_host, dtype, destination, parameter.name) : on_host;
}

}  // namespace

std::unique_ptr<CausalLm> load_model(Process& process, bool mapped) {
  const Job& job = process.job();
  auto model = std::make_unique<CausalLm>(process, job.architecture);
  std::vector<Parameter*> parameters;
  collect_in_key_order(*model, parameters);

  const bool quantized = job.weights.quantization != Quantization::none;
  const bool onto_card = mapped || quantized || job.parallelism.device_map != DeviceMap::none;
  const bool left_to_rank_zero = job.parallelism.strategy == Strategy::fsdp &&
                                 job.parallelism.fsdp.ram_efficient_loading && process.local_rank() != 0 && !quantized;
  if (onto_card) warm_up_allocator(*model, parameters);
  for (Parameter* parameter : parameters) {
    const Scoped label(process.label, parameter->label());
    if (left_to_rank_zero) {
      parameter->assign(empty(process, parameter->shape, job.weights.dtype, Place::host, parameter->name));
      continue;
    }
    parameter->assign(read_weight(*parameter, onto_card ? Place::card0 : Place::host));
    if (is_quantizable(*model, *parameter)) quantize(*parameter);
  }
  return model;
}

void move_to(Module& module, Place place) {
  for (Parameter* parameter : module.parameters()) parameter->move(place, parameter->value.dtype());
}

}  // namespace memplan
