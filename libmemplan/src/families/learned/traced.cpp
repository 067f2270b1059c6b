#include "families/learned/traced.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/work.h"
#include "families/learned/operations.h"
#include "nn/attention.h"
#include "nn/attention_backends.h"
#include "nn/linear.h"
#include "nn/loss.h"
#include "nn/mask.h"
#include "nn/rotary.h"
#include "torch/views.h"

namespace memplan::learned {
namespace {

// One call of a module, or one turn over the layers: its tensors, and how far it has come.
class Frame {
 public:
  Frame(Traced& self, const Inputs& inputs, std::shared_ptr<Pass> pass, std::int64_t layer)
      : self_(self),
        process_(self.module.process()),
        inputs_(inputs),
        pass_(std::move(pass)),
        scope_(pass_->scope),
        grad_mode_(process_.grad_enabled, process_.grad_enabled),
        autocast_(process_.autocast, process_.autocast),
        category_(process_.label.category, process_.label.category),
        outer_grad_mode_(process_.grad_enabled),
        outer_autocast_(process_.autocast) {
    scope_.layer = layer;
  }

  void call_with(std::string_view takes) {
    choose([&](const Case& each) { return each.takes == takes; });
    set(0, inputs_.hidden);
    for (std::size_t i = 0; i < inputs_.more.size(); ++i) set(static_cast<int>(i) + 1, inputs_.more[i]);
    run();
  }

  void read(const Variables& variables) {
    choose([&](const Case& each) {
      return std::ranges::all_of(each.reads, [&](const auto& named) { return variables.contains(named.first); });
    });
    for (const auto& [name, number] : case_->reads) set(number, variables.at(name));
    run();
  }

  const NamedTensors& gives() const { return case_->gives; }
  Tensor tensor(int number) const {
    return number == no_tensor || std::cmp_greater_equal(number, tensors_.size())
               ? Tensor()
               : tensors_[static_cast<std::size_t>(number)];
  }
  bool stops_at_logits = false;
  Tensor logits;

 private:
  template <class Fits>
  void choose(const Fits& fits) {
    std::size_t most_tensors = inputs_.more.size() + 1;
    for (const Case& each : self_.pattern.cases) {
      if (!fits(each) || !each.when.holds(scope_)) continue;
      cases_.push_back(&each);
      most_tensors = std::max(most_tensors, program(each).tensors);
    }
    if (cases_.empty()) {
      std::vector<const Expression*> causes;
      for (const Case& each : self_.pattern.cases) causes.push_back(&each.when);
      self_.model.refuse("this config's call of " + self_.module.path(), causes);
    }
    case_ = cases_.front();
    tensors_.resize(most_tensors);
    geometries_.resize(most_tensors);
    scope_.tensors = geometries_;
  }

  const Program& program(const Case& of) const { return self_.model.profile().programs[of.program]; }

  void set(int number, Tensor value) {
    if (number == no_tensor) return;
    if (value) geometries_[static_cast<std::size_t>(number)] = {value.shape(), value.dtype()};
    tensors_[static_cast<std::size_t>(number)] = std::move(value);
  }

  // Cases do the same up to a check that tells them apart, so the call goes on in whichever has passed all so far.
  void check(std::size_t next) {
    std::erase_if(cases_, [&](const Case* each) {
      return std::ranges::any_of(each->checks,
                                 [&](const auto& due) { return due.first == next && !due.second.holds(scope_); });
    });
    if (cases_.empty()) self_.model.refuse("tensors of these shapes and dtypes in " + self_.module.path());
    case_ = cases_.front();
  }

  void run() {
    for (std::size_t next = 0; !logits || !stops_at_logits; ++next) {
      if (skips_to_ == Control::none) check(next);
      const std::vector<Step>& steps = program(*case_).steps;
      if (next >= steps.size()) return;
      if (++pass_->steps > limits::learned_steps) self_.model.refuse("so many ops");
      pace<allocations_in_a_stint>(pass_->steps);
      try {
        take(steps[next]);
      } catch (const std::logic_error& error) {
        self_.model.refuse(
            fmt::format("this `{}` in {}, where {}", steps[next].operation->name, self_.module.path(), error.what()));
      }
    }
  }

  void take(const Step& step) {
    const Control control = step.operation->control;
    if (control == Control::drop) {
      for (const int number : step.inputs) set(number, {});
      return;
    }
    if (skips_to_ != Control::none) {
      if (control != skips_to_) return;
      skips_to_ = Control::none;
      return deliver(step, std::exchange(kernel_results_, {}));
    }
    Operands operands(step, tensors_, scope_, inputs_.hidden);
    if (control == Control::none) {
      operands.run();
    } else {
      steer(control, step, operands);
    }
    deliver(step, std::move(operands.results));
  }

  void deliver(const Step& step, std::vector<Tensor> results) {
    for (std::size_t i = 0; i < std::min(results.size(), step.results.size()); ++i) {
      if (results[i] && !results[i].impl()->is_view) pass_->elements += static_cast<double>(results[i].numel());
      set(step.results[i], std::move(results[i]));
    }
    if (pass_->elements > static_cast<double>(limits::elements)) broken("the tensors are past the limit");
  }

  void steer(Control control, const Step& step, Operands& operands) {
    switch (control) {
      case Control::call: return call(step, operands);
      case Control::weight: return operands.give(weight(operands.text(0), step));
      case Control::own_layer: return operands.give(own_layer(operands.input(0)));
      case Control::bind:
        variables_.clear();
        for (std::size_t i = 0; i < step.inputs.size(); ++i) variables_[operands.text(i)] = operands.optional(i);
        return;
      case Control::layers: return run_layers(operands);
      case Control::share: pass_->shared[operands.text(0)] = operands.optional(0); return;
      case Control::shared: return operands.give(pass_->shared[operands.text(0)]);
      case Control::grad_mode: process_.grad_enabled = outer_grad_mode_ && operands.flag(0); return;
      case Control::autocast_mode: process_.autocast = operands.flag(0) ? outer_autocast_ : std::nullopt; return;
      case Control::mask: return operands.give(mask(operands));
      case Control::attention: return begin_attention(operands);
      case Control::rotary: return begin_rotary(operands);
      case Control::attended: process_.label.category = self_.module.category; [[fallthrough]];
      case Control::rotated: operands.results = {operands.optional(0), operands.optional(1)}; return;
      case Control::logits: logits = operands.input(0); return;
      case Control::loss:
        if (operands.input(0).shape().without(-1) != operands.input(1).shape()) broken("the labels do not fit");
        return operands.give(causal_lm_loss(self_.module.spec().architecture, operands.input(0), operands.input(1)));
      default: return;
    }
  }

  Module& module_named(std::string_view path) const {
    Module* module = module_at(self_.module, path, scope_.layer);
    if (module == nullptr) broken("a module is missing");
    return *module;
  }

  Tensor weight(std::string_view path, const Step& step) const {
    const std::size_t dot = path.rfind('.');
    auto* owner = dot == std::string_view::npos ? &self_ : dynamic_cast<Traced*>(&module_named(path.substr(0, dot)));
    if (owner == nullptr) broken("a weight is missing");
    const auto computes_with_it = [&](const Step& later) {
      return later.operation->control == Control::none &&
             std::ranges::find_first_of(later.inputs, step.results) != later.inputs.end();
    };
    const auto& parameters = owner->module.own_parameters;
    if (path.ends_with("weight") && !parameters.empty() && parameters.front()->quantized &&
        std::ranges::any_of(program(*case_).steps, computes_with_it)) {
      throw Unsupported("llm_int8_skip_modules",
                        fmt::format("the model's code reads the weight of {} itself, which fails once that is "
                                    "quantized; leave it out of the quantization",
                                    owner->module.path()));
    }
    return owner->weight_named(path.substr(dot + 1), inputs_.hidden);
  }

  // Through the layer's own code, a tensor of the wrong shape could overflow a size.
  static void check_input(const Module& module, const Tensor& x) {
    if (module.kind() != ModuleKind::linear && module.kind() != ModuleKind::embedding) return;
    const Shape& weight = module.own_parameters.front()->shape;
    const bool is_linear = module.kind() == ModuleKind::linear;
    if (x.numel() == 0 || (is_linear && x.size(-1) != weight[1])) broken("a layer gets a tensor of another shape");
    bounded({is_linear ? x.numel() / weight[1] : x.numel(), weight[is_linear ? 0 : 1]});
  }

  Tensor own_layer(const Tensor& x) const {
    check_input(self_.module, x);
    return self_.own_layer(x);
  }

  void call(const Step& step, Operands& operands) {
    Module& callee = module_named(operands.text(0));
    const TokenBatch* batch = pass_->batch;
    if (batch != nullptr && batch->embeddings && &callee == pass_->embedding) return operands.give(batch->embeddings);
    if (batch != nullptr && batch->hidden_states != nullptr && callee.kind() == ModuleKind::layer) {
      batch->hidden_states->push_back(operands.input(0));
    }
    const auto* traced = dynamic_cast<const Traced*>(&callee);
    if (traced == nullptr) broken("a module cannot be called");
    if (traced->pattern.cases.empty()) check_input(callee, operands.input(0));
    const auto call = std::make_shared<Call>();
    call->pass = pass_;
    call->takes = operands.text(1);
    Inputs inputs{.hidden = operands.optional(0),
                  .cache = inputs_.cache,
                  .kept_attention = inputs_.kept_attention,
                  .layout = inputs_.layout,
                  .context = call};
    if (!inputs.hidden) broken("a module is called without a tensor");
    for (std::size_t i = 1; i < step.inputs.size(); ++i) inputs.more.push_back(operands.optional(i));
    const auto needs_gradient = [](const Tensor& each) { return each && each.requires_grad(); };
    if (callee.checkpoint.kind == Checkpointing::reentrant && process_.training && process_.grad_enabled &&
        (std::ranges::any_of(inputs.more, needs_gradient) ||
         std::ranges::any_of(pass_->shared, needs_gradient, &Variables::value_type::second))) {
      throw Unsupported("use_reentrant", callee.path() +
                                             " takes a second tensor that needs a gradient, and a reentrant checkpoint "
                                             "of such a layer is not modelled");
    }
    const Tensor first = callee(inputs);
    call->returned = true;
    std::vector<std::pair<std::string_view, Tensor>> results = std::exchange(call->results, {});
    if (results.empty()) results.emplace_back(step.results.empty() ? "" : operands.text(2), Tensor());
    results.front().second = first;
    const auto result = [&](std::string_view name) {
      const auto found = std::ranges::find(results, name, &decltype(results)::value_type::first);
      return found != results.end() ? found->second : Tensor();
    };
    for (std::size_t i = 0; i < step.results.size(); ++i) operands.give(result(operands.text(i + 2)));
    if (batch != nullptr && callee.spec().router_loss && !traced->pattern.router_result.empty()) {
      const Tensor scores = results.size() == 1 ? first : result(traced->pattern.router_result);
      if (scores.rank() < 2 || scores.numel() == 0) broken("a router gives no logits");
      pass_->router_logits.push_back(scores.rank() == 2 ? scores : reshape(scores, {-1, scores.size(-1)}));
    }
  }

  void run_layers(Operands& operands) {
    auto* list = dynamic_cast<Traced*>(&module_named(operands.text(0)));
    if (list == nullptr) broken("the layers are missing");
    Variables variables = std::exchange(variables_, {});
    for (std::int64_t layer = 0; layer < std::ssize(list->module.children()); ++layer) {
      Frame turn(*list, inputs_, pass_, layer);
      turn.read(variables);
      for (const auto& [name, number] : turn.gives()) variables[name] = turn.tensor(number);
    }
    for (std::size_t i = 1; i < operands.arguments(); ++i) operands.give(variables[operands.text(i)]);
  }

  Tensor mask(const Operands& operands) const {
    const Tensor& embeddings = operands.input(0);
    if (pass_->batch == nullptr || embeddings.rank() < 3) broken("a mask is made outside the decoder");
    bounded({embeddings.size(0), embeddings.size(1), embeddings.size(1)});
    ModelSpec spec = self_.module.spec();
    TokenBatch batch = *pass_->batch;
    if (operands.flag(1)) {  // the model's own code reads it, so no kernel goes without
      batch.layout.padded = true;
      if (spec.attention != Attention::eager) spec.attention = Attention::sdpa;
    }
    return causal_mask(spec, batch, embeddings, operands.number(0));
  }

  // Eager attention is the family's own ops, which follow. Any other is memplan's.
  void begin_attention(const Operands& operands) {
    const ModelSpec& spec = self_.module.spec();
    process_.label.category = Category::attention;
    if (spec.attention == Attention::eager) return;
    Tensor key = operands.input(1);
    Tensor value = operands.input(2);
    check_attention(operands.input(0), key, value, operands.optional(3));
    update_cache(key, value, inputs_);
    Inputs inputs = inputs_.with({});
    inputs.mask = operands.optional(3);
    kernel_results_ = {attend(spec, operands.input(0), key, value, inputs,
                              {.dropout = operands.fraction(0), .window = operands.number(1)})};
    process_.label.category = self_.module.category;
    skips_to_ = Control::attended;
  }

  void begin_rotary(const Operands& operands) {
    const auto* rotating = dynamic_cast<const Rotating*>(&self_);
    if (rotating == nullptr || rotating->rotary_kernel == nullptr) return;
    kernel_results_ = {operands.input(0), operands.input(1)};
    rotating->rotary_kernel(kernel_results_[0], kernel_results_[1], operands.input(2), operands.input(3));
    skips_to_ = Control::rotated;
  }

  Traced& self_;
  Process& process_;
  const Inputs& inputs_;
  std::shared_ptr<Pass> pass_;
  Scope scope_;
  Scoped<bool> grad_mode_;  // these three undo what its steps change
  Scoped<std::optional<DType>> autocast_;
  Scoped<Category> category_;
  bool outer_grad_mode_;
  std::optional<DType> outer_autocast_;

  std::vector<const Case*> cases_;
  const Case* case_ = nullptr;
  std::vector<Tensor> tensors_;
  std::vector<std::optional<Geometry>> geometries_;
  Variables variables_;               // of the loop over the layers, before it starts
  Control skips_to_ = Control::none;  // the mark that ends what a kernel has replaced
  std::vector<Tensor> kernel_results_;
};

}  // namespace

Tensor Traced::run(const Inputs& inputs) {
  if (!inputs.context) model.refuse("a call of " + module.path() + " from outside its model");
  auto& call = static_cast<Call&>(*inputs.context);
  Frame frame(*this, inputs, call.pass, layer);
  frame.call_with(call.takes);
  const NamedTensors& gives = frame.gives();
  if (gives.empty() || !frame.tensor(gives.front().second)) model.refuse(module.path() + ", which returns nothing");
  if (!call.returned) {
    for (const auto& [name, number] : gives)
      call.results.emplace_back(name, call.results.empty() ? Tensor() : frame.tensor(number));
  }
  return frame.tensor(gives.front().second);
}

std::pair<Tensor, Tensor> Traced::run_head(const std::shared_ptr<Pass>& pass, const Tensor& hidden,
                                           const TokenBatch& batch) {
  const Inputs inputs{hidden};
  const Tensor& labels = batch.labels;
  Frame frame(*this, inputs, pass, layer);
  frame.stops_at_logits = !labels;
  frame.read({{"hidden", hidden}, {"labels", labels}, {"input_ids", batch.ids}});
  const auto loss = std::ranges::find(frame.gives(), "loss", &NamedTensors::value_type::first);
  const Tensor total = labels && loss != frame.gives().end() ? frame.tensor(loss->second) : Tensor();
  if (!frame.logits || frame.logits.rank() != 3 || (labels && !total))
    model.refuse("a model without logits and a loss");
  return {frame.logits, total};
}

Tensor Traced::weight_named(std::string_view name, const Tensor& neighbour) {
  for (std::size_t i = 0; i < std::min(form.parameters.size(), module.own_parameters.size()); ++i) {
    if (form.parameters[i].name != name) continue;
    const Parameter& parameter = *module.own_parameters[i];
    Tensor value = parameter_value(i);
    if (value.shape() == parameter.shape && value.is_resident() && !parameter.quantized) return value;
    // It is read without a call of its module, so whatever shards or packs it has to make it whole.
    Tensor whole = empty_beside(neighbour, parameter.shape,
                                is_floating(value.dtype()) ? value.dtype() : module.spec().dtype, "gathered");
    whole.set_requires_grad(parameter.trained);
    return whole;
  }
  const auto found = std::ranges::find(form.buffers, name, &Weight::name);
  if (found == form.buffers.end()) broken("a weight is missing");
  Tensor& buffer = buffers_[static_cast<std::size_t>(found - form.buffers.begin())];
  if (!buffer) {
    const Scoped as_weights(module.process().label, {module.scope(), Category::weights});
    const Scoped recorded(module.process().abandoned, false);
    Scope scope = model.scope(layer);
    scope.dtype = module.spec().dtype;
    const DType built = dtype_named(found->sizes[0](scope).text);
    const DType dtype = is_floating(built) ? module.spec().buffer_dtype.value_or(built) : built;
    buffer = empty_beside(neighbour, model.shape(std::span(found->sizes).subspan(1), scope), dtype, "buffer");
  }
  return buffer;
}

Module* module_at(Module& start, std::string_view path, std::int64_t layer) {
  const std::string_view name = path.substr(0, path.find('.'));
  const auto& children = start.children();
  auto found = children.end();
  if (name != "*") {
    found = std::ranges::find_if(children, [&](const auto& child) { return child->name() == name; });
  } else if (layer >= 0 && layer < std::ssize(children)) {
    found = children.begin() + layer;
  }
  if (found == children.end()) return nullptr;
  return name.size() == path.size() ? found->get() : module_at(**found, path.substr(name.size() + 1), layer);
}

}  // namespace memplan::learned
