#include "weights/parameter_lora.h"

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.h"
#include "nn/experts/parametrized.h"
#include "spec/behaviour/experts.h"
#include "spec/mixture.h"
#include "torch/batched.h"
#include "torch/ops.h"

namespace memplan {
namespace {

// lora_A or lora_B. PEFT only reads its weight, which we do by a call so that ZeRO-3 gathers it.
class Factor : public Linear {
 public:
  Factor(Module& parent, std::string name, std::int64_t in, std::int64_t out, const Tensor& base)
      : Linear(parent, std::move(name), in, out) {
    weight().category = Category::adapters;
    const Scoped label(process().label, weight().label());
    const Place place = base.place() == Place::meta ? Place::host : result_place(base.place());
    weight().assign(empty(process(), weight().shape, base.dtype(), place, "weight"));
  }

  Tensor read(const Tensor& beside) {
    if (wrapper_at(WrapperOrder::enclosing_module) != nullptr && !process().has_faults()) {
      throw Unsupported("lora_target_modules",
                        "LoRA on fused experts is not modelled where FSDP1 makes a unit of each adapter, since PEFT "
                        "never calls them; use FSDP2, or target the attention layers alone");
    }
    return (*this)(detach(beside));
  }

 protected:
  Tensor forward(const Inputs& /*inputs*/) override { return weight().value; }
};

class ParameterLora : public ParameterAdapter {
 public:
  ParameterLora(Module& owner, const Parameter& base, std::int64_t rank, bool transposed)
      : base_(base), experts_(base.shape.rank() == 3 ? base.shape[0] : 1), rank_(rank) {
    const std::string prefix = std::string(base.name) + ".lora_";
    const std::int64_t in = base.shape[transposed ? -2 : -1];
    const std::int64_t out = base.shape[transposed ? -1 : -2];
    const Tensor weight = base_weight();
    down_ = &owner.add_child<Factor>(prefix + "A", in, rank * experts_, weight);
    up_ = &owner.add_child<Factor>(prefix + "B", rank * experts_, out, weight);
  }

  void enter() override {
    weight_ = base_weight();
    const Tensor& weight = weight_;
    Tensor left = up_->read(weight);
    Tensor right = down_->read(weight);
    if (experts_ > 1) {
      left = transpose(transpose(reshape(left, {left.size(0), rank_, experts_}), 1, 2), 0, 1);
      right = reshape(right, {experts_, rank_, -1});
    }
    if (experts_ > 1 && peft_folds_expert_factors(weight.process().stack())) {
      const Tensor read_again = base_weight();
      left_ = to(left, weight.dtype());
      right_ = to(right, weight.dtype());
    } else {
      change_ = matmul(left, right, "weight_change");
      change_ = scale(change_, "weight_change");
      change_ = reshape(to(change_, weight.dtype()), weight.shape());
    }
    scratch(adapted());  // torch tries a parametrization out as it registers it
  }

  Tensor read() override {
    if (!cached_) cached_ = adapted();
    return cached_;
  }

  void leave() override { cached_ = change_ = left_ = right_ = weight_ = {}; }

 private:
  // Quantized experts are dequantized anew whenever PEFT asks for them.
  Tensor base_weight() const { return base_.unpacks_when_read ? base_.quantized->dequantized_weight() : base_.value; }

  Tensor adapted() const {
    const Tensor weight = base_weight();
    return change_ ? add(weight, change_, "adapted_weight") : add_batched_product(weight, left_, right_);
  }

  const Parameter& base_;
  std::int64_t experts_;
  std::int64_t rank_;
  Factor* down_;
  Factor* up_;
  Tensor weight_;  // these five, during a call
  Tensor left_;
  Tensor right_;
  Tensor change_;
  Tensor cached_;
};

bool ends_with_name(std::string_view path, std::string_view name) {
  return path.ends_with(name) && (path.size() == name.size() || path[path.size() - name.size() - 1] == '.');
}

// Whether PEFT reads the job's target modules as those of transformers 4.
bool redirects(const Job& job) {
  const MixtureOfExperts* mixture = job.architecture.mixture.get();
  if (mixture == nullptr || !mixture->peft_knows_old_names || !job.lora) return false;
  const bool is_string = job.lora->all_linear || !job.lora->target_pattern.empty();
  return is_string ? peft_all_linear_covers_experts(job.stack) : peft_redirects_expert_targets(job.stack);
}

struct Targets {
  std::vector<std::string> names;
  bool doubles_rank = false;  // of gate_up_proj, which stands for two layers
};

Targets parameter_targets(const Job& job, Process& process, const Lora& lora) {
  Targets targets{lora.target_parameters};
  const MixtureOfExperts* mixture = job.architecture.mixture.get();
  if (!redirects(job)) {
    const bool known = mixture != nullptr && mixture->peft_knows_old_names;
    if (known && peft_redirects_expert_targets(job.stack)) process.raise(FaultKind::all_linear_read_as_letters);
    return targets;
  }
  const auto wanted = [&](std::string_view name) {
    const auto names_it = [&](const std::string& target) { return ends_with_name(target, name); };
    return lora.all_linear || std::ranges::any_of(lora.targets, names_it);
  };
  const ExpertNames& names = mixture->names;
  if (wanted(names.gate) != wanted(names.up)) {
    process.raise(FaultKind::half_of_fused_target, std::string(wanted(names.up) ? names.up : names.gate),
                  std::string(wanted(names.up) ? names.gate : names.up));
  }
  targets.doubles_rank = wanted(names.gate) || wanted(names.up);
  if (targets.doubles_rank) targets.names.emplace_back("gate_up_proj");
  if (wanted(names.down)) targets.names.emplace_back("down_proj");
  if (wanted("gate")) targets.names.emplace_back("gate.weight");
  return targets;
}

}  // namespace

bool is_mistaken_for_expert(const Job& job, const Module& layer) {
  if (!redirects(job)) return false;
  if (peft_keeps_dense_targets(job.stack) && layer.kind() == ModuleKind::linear) return false;
  const ExpertNames& names = job.architecture.mixture->names;
  return layer.name() == names.gate || layer.name() == names.up || layer.name() == names.down || layer.name() == "gate";
}

Lora as_peft_rewrites_for_experts(const Job& job, CausalLm& model, Lora lora) {
  if (lora.target_pattern.empty() || !redirects(job)) return lora;
  const LoraTargets given(job, model, lora);
  const ExpertNames& experts = job.architecture.mixture->names;
  std::set<std::string> names;
  for (const Module* module : model.modules()) {
    if (given.wants(*module)) names.insert(module->name());
    if (module->name() != "experts") continue;
    for (const std::string_view name : {experts.gate, experts.up, experts.down}) {
      const std::string path = name_in_release(*module) + '.' + std::string(name);
      if (given.pattern_matches(path) && !given.excludes(path)) names.emplace(name);
    }
  }
  if (names.empty()) return lora;
  lora.targets.assign(names.begin(), names.end());
  lora.target_pattern.clear();
  return lora;
}

bool adapt_parameters(const Job& job, CausalLm& model, const Lora& lora, const LoraTargets& modules) {
  Process& process = model.process();
  const Targets targets = parameter_targets(job, process, lora);
  if (targets.names.empty()) return false;
  if (!peft_adapts_parameters(process.stack())) throw InputError("lora_target_parameters needs peft 0.17 or later");
  bool matched = false;
  for (Module* module : model.modules()) {
    for (std::size_t i = 0; i < module->own_parameters.size(); ++i) {
      const Parameter& parameter = *module->own_parameters[i];
      const std::string path = module->path() + '.' + parameter.name;
      const auto names_it = [&](const std::string& name) { return ends_with_name(path, name); };
      if (parameter.trained || std::ranges::none_of(targets.names, names_it)) continue;
      if (lora.target_parameters.empty() && module->kind() == ModuleKind::linear) continue;  // adapted as a layer
      auto* owner = dynamic_cast<Parametrized*>(module);
      if (owner == nullptr || parameter.shape.rank() < 2 || (parameter.quantized && !parameter.unpacks_when_read)) {
        throw Unsupported(
            lora.target_parameters.empty() ? "lora_target_modules" : "lora_target_parameters",
            "an adapter on " + path + (parameter.quantized ? ", which is stored quantized," : "") + " is not modelled");
      }
      if (!matched && (lora.has_dropout_module || lora.dora)) {
        process.raise(
            lora.has_dropout_module ? FaultKind::parameter_adapter_dropout : FaultKind::parameter_adapter_dora, path);
      }
      const bool doubled = targets.doubles_rank && ends_with_name(path, "gate_up_proj");
      const MixtureOfExperts* mixture = model.architecture().mixture.get();
      const bool transposed =
          parameter.shape.rank() == 3 && mixture != nullptr && mixture->kind == MixtureKind::gpt_oss;
      if (lora.init != LoraInit::plain)
        throw Unsupported("init_lora_weights", "this initialisation of " + path + " is not modelled");
      const std::int64_t rank = modules.own_rank(path).value_or(lora.rank * (doubled ? 2 : 1));
      owner->adapt(i, std::make_unique<ParameterLora>(*owner, parameter, rank, transposed));
      matched = true;
    }
  }
  return matched;
}

}  // namespace memplan
