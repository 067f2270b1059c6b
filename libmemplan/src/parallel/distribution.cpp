#include "parallel/distribution.h"

#include <array>

#include "optim/clipping.h"
#include "parallel/tensor_parallel.h"
#include "spec/behaviour/adapters.h"
#include "spec/behaviour/distribution.h"
#include "spec/behaviour/models.h"
#include "torch/autograd.h"
#include "torch/ops.h"
#include "weights/casting.h"
#include "weights/loading.h"

namespace memplan {
namespace {

// Under mixed precision, accelerate returns every 16-bit output as fp32.
void widen(Outputs& outputs, const CausalLm& model) {
  const Scoped label(model.process().label, {model.head().scope(), Category::logits});
  const Tensor narrow_logits = outputs.hidden_states.empty() && outputs.of_images.empty() ? Tensor() : outputs.logits;
  const std::vector<Tensor> narrow_states = outputs.hidden_states;
  for (Tensor* output : {&outputs.loss, &outputs.logits, &outputs.hidden}) {
    if (*output && is_half(output->dtype())) *output = to(*output, DType::float32);
  }
  if (outputs.logits) outputs.logits.relabel(Category::logits, "logits");
  for (Tensor& state : outputs.hidden_states) state = to(state, DType::float32);
  const std::vector<Tensor> narrow_images = outputs.of_images;
  for (Tensor& state : outputs.of_images) state = to(state, DType::float32);
  if (!returns_cache_as_tuples(model.process().stack())) return;
  const auto category = categorized(model.process(), Category::attention);
  const std::vector<Tensor> narrow = outputs.cache;
  for (Tensor& cached : outputs.cache) cached = to(cached, DType::float32);
}

// PEFT saves the whole embedding and head beside the adapters if either has one.
bool is_saved_with_adapters(const CausalLm& model, const Parameter& parameter) {
  const bool at_an_end = &parameter == &model.embedding().weight() || &parameter == &model.head().weight();
  return parameter.trained || (at_an_end && (model.embedding().adapter || model.head().adapter));
}

}  // namespace

void Distribution::place() { move_to(model_, Place::card0); }

void Distribution::construct_optimizer() {
  if (!uses_fsdp(job()) && !uses_zero(job())) optimizer_.construct(model_);
  for (const Parameter* parameter : model_.parameters()) {
    if (parameter->trained && is_half(parameter->value.dtype())) constructed_on_half_ = true;
  }
}

// Adagrad makes its state in its constructor. FSDP2 then swaps the parameters for others, and FSDP1's original
// parameters follow their upcast shard only in the first forward pass. Only the `foreach` kernels mind the latter.
void Distribution::check_adagrad_state(const std::vector<Trained>& tensors) const {
  if (job().optimizer.kind != OptimizerKind::adagrad || !uses_fsdp(job())) return;
  const Fsdp& fsdp = job().parallelism.fsdp;
  for (const Trained& tensor : tensors) {
    if (fsdp.version == 2) {
      process().raise(FaultKind::adagrad_state_orphaned);
    } else if (fsdp.use_orig_params && constructed_on_half_ && !is_half(tensor.dtype) && is_card(tensor.place)) {
      process().raise(FaultKind::adagrad_state_too_narrow);
    }
  }
}

void Distribution::while_generating(const std::function<void()>& body) {
  const Scoped generating(generating_, true);
  body();
}

Outputs Distribution::call(const TokenBatch& batch, const Forward& body) {
  // PEFT's `generate` calls the model inside it, and so goes past accelerate's autocast.
  if (generating_ && job().lora) return body(model_, batch);
  const std::span<const Module::PlacedWrapper> wrappers = model_.wrappers();
  Inputs inputs{batch.pixels ? batch.pixels : batch.ids};
  for (const auto& placed : wrappers) placed.wrapper->enter(inputs);
  TokenBatch entered = batch;
  if (batch.pixels) entered.pixels = inputs.hidden;  // FSDP2 casts them
  Outputs outputs;
  {
    const Autocast mode(process(), keeps_outer_autocast() ? process().autocast : autocast());
    outputs = body(model_, entered);
  }
  if (autocast() && accelerate_widens_outputs(job().stack)) widen(outputs, model_);
  if (!wrappers.empty()) {
    std::array results = {std::move(outputs.loss), std::move(outputs.logits), std::move(outputs.hidden)};
    for (std::size_t i = wrappers.size(); i-- > 0;) wrappers[i].wrapper->leave(results);
    outputs = {results[0],
               results[1],
               results[2],
               std::move(outputs.cache),
               {},
               {},
               std::move(outputs.hidden_states),
               std::move(outputs.of_images)};
  }
  return outputs;
}

// A head that is a unit of its own is still sharded. Liger has FSDP1 gather it, and under FSDP2 fails; we go on as if
// that had gathered it too.
Tensor Distribution::with_head(const Tensor& hidden, const FusedLoss& loss) {
  Linear& head = model_.head();
  const Scoped label(process().label, {head.scope(), Category::logits});
  const Tensor& weight = head.weight().value;
  const bool at_hand = weight.is_resident() && is_card(weight.place());
  if (at_hand || head.wrappers().empty() || !uses_fsdp(job())) return loss(hidden, borrow(head.weight()));
  const auto [order, unit] = head.wrappers().front();
  if (order == WrapperOrder::weight_gathering) process().raise(FaultKind::head_sharded, head.path());
  Inputs inputs{hidden};
  unit->enter(inputs);
  Tensor result = loss(inputs.hidden, head.weight().value);
  unit->leave(std::span(&result, 1));
  return result;
}

Tensor Distribution::borrow(Parameter& parameter) {
  return parameter.parts > 1 ? joined_weight(parameter) : parameter.value;
}

void Distribution::backward(const Tensor& loss) { run_backward(loss); }

std::vector<Trained> Distribution::trained() {
  std::vector<Trained> tensors;
  for (const Parameter* parameter : model_.parameters()) {
    if (parameter->value.grad()) tensors.push_back(as_trained(*parameter));
  }
  return tensors;
}

std::vector<Tensor> Distribution::gradients() const {
  std::vector<Tensor> all;
  for (const Parameter* parameter : model_.parameters()) all.push_back(parameter->value.grad());
  return all;
}

void Distribution::zero_grad() {
  for (const Parameter* parameter : model_.parameters()) parameter->value.grad() = {};
}

void Distribution::step() {
  if (job().training.tool.keeps_last_gradients) last_gradients_ = gradients();
  const std::vector<Trained> tensors = trained();
  if (job().training.autocast == DType::float16) {
    for (const Trained& tensor : tensors) {
      const std::string& where = process().path_of(tensor.scope);
      if (tensor.dtype == DType::float16 && !unscales_fp16()) process().raise(FaultKind::unscale_fp16_gradients, where);
      if (tensor.dtype == DType::bfloat16) process().raise(FaultKind::unscale_bf16_gradients, where);
    }
  }
  if (job().optimizer.clips_gradients) clip_gradients(process(), tensors, runs_fsdp(job(), 1));
  check_adagrad_state(tensors);
  optimizer_.step(tensors);
  zero_grad();
}

// safetensors copies all that it writes to the host first.
void Distribution::save(const Saving& /*saving*/) {
  if (process().rank() != 0) return;
  std::vector<Tensor> copies;
  for (const Parameter* parameter : model_.parameters()) {
    if (job().lora && !is_saved_with_adapters(model_, *parameter)) continue;
    const Scoped label(process().label, parameter->label());
    copies.push_back(to(detach(parameter->value), Place::host));
  }
}

// A whole model's file is only mapped. `load_adapter` reads onto the card, and makes 16-bit adapters fp32 again.
void Distribution::read_weights() {
  if (!job().lora) return;
  std::vector<Tensor> file;
  for (const Parameter* parameter : model_.parameters()) {
    if (!is_saved_with_adapters(model_, *parameter)) continue;
    const Scoped label(process().label, parameter->label());
    file.push_back(empty_like(parameter->value, parameter->value.dtype(), Place::card0, "checkpoint"));
  }
  if (!takes_autocast_adapter_dtype(job().stack)) return;
  cast_if(model_, DType::float32, [](const Parameter& parameter) {
    return parameter.category == Category::adapters && is_half(parameter.value.dtype());
  });
}

// Several ranks read the file straight onto their cards, where it becomes the state.
void Distribution::read_optimizer() {
  optimizer_.load(trainable());
  const bool by_host = job().parallelism.processes() == 1;
  const std::vector<Tensor> file = by_host ? optimizer_.copy_to_host() : std::vector<Tensor>{};
  optimizer_.copy_before_loading(by_host ? Place::host : Place::card0);
}

std::vector<Trained> Distribution::trainable() const {
  std::vector<Trained> tensors;
  for (const Parameter* parameter : model_.parameters()) {
    if (parameter->trained) tensors.push_back(as_trained(*parameter));
  }
  return tensors;
}

}  // namespace memplan
