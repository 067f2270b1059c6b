#include "weights/quantization.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "base/errors.h"
#include "spec/behaviour/loading.h"
#include "weights/bnb4.h"
#include "weights/bnb8.h"
#include "weights/stored_formats.h"

namespace memplan {
namespace {

bool is_fused_experts(const Parameter& parameter) {
  const std::string_view name = parameter.name;
  return parameter.shape.rank() == 3 && (name == "gate_up_proj" || name == "down_proj");
}

// Python's `re.match`, for a pattern whose only operator is ".*".
bool starts_like(std::string_view path, std::string_view pattern) {
  for (bool first = true;; first = false) {
    const std::size_t gap = pattern.find(".*");
    const std::string_view piece = pattern.substr(0, gap);
    const std::size_t found = first ? (path.starts_with(piece) ? 0 : std::string_view::npos) : path.find(piece);
    if (found == std::string_view::npos || gap == std::string_view::npos) return found != std::string_view::npos;
    path.remove_prefix(found + piece.size());
    pattern.remove_prefix(gap + 2);
  }
}

// A name spares the modules whose paths start like it, or the one that it names and all inside it.
bool is_spared(const Module& module, const std::vector<std::string>& names) {
  if (std::ranges::any_of(names, [&](const std::string& name) { return starts_like(module.path(), name); }))
    return true;
  for (const Module* part = &module; part != nullptr; part = part->parent()) {
    if (std::ranges::any_of(names, [&](const std::string& name) { return part->path_ends_with(name); })) return true;
  }
  return false;
}

bool is_within_layer(const Module& module) {
  return module.kind() == ModuleKind::layer || (module.parent() != nullptr && is_within_layer(*module.parent()));
}

bool applies_to(const Job& job, Quantization method, const CausalLm& model, const Parameter& parameter) {
  if (method == Quantization::none) return false;
  const Module& owner = *parameter.owner;
  if (is_spared(owner, job.weights.unquantized_modules)) return false;
  if (is_fused_experts(parameter))
    return method == Quantization::fp8 || method == Quantization::mxfp4 || job.weights.quantizes_experts;
  if (owner.kind() != ModuleKind::linear || parameter.shape.rank() != 2 || &owner == &model.head()) return false;
  switch (method) {
    case Quantization::bnb4:
    case Quantization::bnb8:
      return !static_cast<const Linear&>(owner).subclassed || !quantizer_skips_linear_subclasses(job.stack);
    case Quantization::gptq: return is_within_layer(owner) && !model.in_tower(owner);
    default: return method != Quantization::mxfp4;
  }
}

void mark_quantized(Parameter& weight) {
  weight.category = Category::quantized_weights;
  weight.trained = false;
}

}  // namespace

bool is_quantizable(const Job& job, const CausalLm& model, const Parameter& parameter) {
  return applies_to(job, job.weights.quantization, model, parameter);
}

bool is_dequantized_at_load(const Job& job, const CausalLm& model, const Parameter& parameter) {
  return applies_to(job, job.weights.dequantized_from, model, parameter);
}

Bytes expected_bytes(const Job& job, const CausalLm& model, const Parameter& parameter) {
  const Weights& weights = job.weights;
  const std::int64_t count = parameter.shape.numel();
  if (!is_quantizable(job, model, parameter)) return count * size_of(weights.dtype);
  return count * (weights.quantization == Quantization::bnb8 ? 8 : weights.bits) / 8;
}

void check_stored_format(const Job& job, CausalLm& model) {
  Process& process = model.process();
  const Quantization method = job.weights.quantization;
  if (method == Quantization::fp8 || method == Quantization::mxfp4) {
    // Without adapters Trainer has another complaint first, with the same cure.
    process.raise(job.lora ? FaultKind::quantization_not_trainable : FaultKind::quantized_without_adapters, {},
                  method == Quantization::fp8 ? "FP8" : "MXFP4");
  }
  if (method == Quantization::bnb8 && runs_fsdp(job, 2) && !job.training.tool.wraps_fsdp2_itself) {
    throw Unsupported("load_in_8bit", "FSDP2 on 8-bit weights, for which accelerate has no support, is not modelled");
  }
  if (method != Quantization::gptq && method != Quantization::awq) return;
  if (uses_fsdp(job) || uses_zero3(job)) {
    throw Unsupported("model", "GPTQ and AWQ weights are buffers, and FSDP or ZeRO-3 around them is not modelled");
  }
  if (job.lora && job.lora->dora) throw Unsupported("use_dora", "PEFT has no DoRA for GPTQ and AWQ layers");
  if (std::ranges::any_of(model.parameters(), [](const Parameter* weight) { return is_fused_experts(*weight); })) {
    throw Unsupported("model", "fused experts from a GPTQ or AWQ checkpoint are not modelled");
  }
}

void quantize(const Weights& settings, Parameter& weight) {
  mark_quantized(weight);
  Process& process = weight.owner->process();
  const Scoped label(process.label, weight.label());
  weight.unpacks_when_read = is_fused_experts(weight);
  settings.quantization == Quantization::bnb4 ? quantize_4bit(settings, weight) : quantize_8bit(weight);
}

void load_quantized(const Weights& settings, Parameter& weight, Place place) {
  Process& process = weight.owner->process();
  if (uses_bitsandbytes(settings)) {
    // The same tensors as if it were quantized here, from a dense weight that takes no room.
    weight.assign(empty(process, {0}, settings.dtype, place, weight.name));
    quantize(settings, weight);
    return;
  }
  mark_quantized(weight);
  const Scoped label(process.label, weight.label());
  load_packed(settings, weight, place);
}

Tensor held_by_graph(const Tensor& attribute, const Tensor& input) {
  if (!attribute || !input.requires_grad()) return {};
  Tensor leaf = detach(attribute);
  leaf.set_requires_grad(true);
  return leaf;
}

}  // namespace memplan
