#include "families/learned/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/work.h"

namespace memplan::learned {
namespace {

constexpr std::string_view by_layer_key = "per_layer_config";

const Value* value_at(const ConfigReader& config, std::string_view path) {
  const std::size_t dot = path.find('.');
  if (dot == std::string_view::npos) return config.member(path);
  return value_at(config.nested(path.substr(0, dot)), path.substr(dot + 1));
}

bool is_whole(const Term& term, double least, double most) {
  return term.kind == Term::Kind::number && term.number >= least && term.number <= most &&
         term.number == std::floor(term.number);
}

std::optional<Value> follow(const FieldRule& rule, std::span<const Term> keys) {
  Scope scope{.names = keys};
  if (!rule.count) {
    const Term term = rule.value(scope);
    return term.kind == Term::Kind::failed ? std::nullopt : std::optional(term.as_value());
  }
  const Term count = (*rule.count)(scope);
  if (!is_whole(count, 0, limits::layers)) return std::nullopt;
  Value::Array items;
  for (scope.layer = 0; scope.layer < static_cast<std::int64_t>(count.number); ++scope.layer) {
    const Term item = rule.value(scope);
    if (item.kind == Term::Kind::failed || item.kind == Term::Kind::tree || item.text.size() > 64) return std::nullopt;
    items.push_back(item.as_value());
  }
  return Value(std::move(items));
}

// A layer may differ from the others only in the fields in which it was seen to.
void check_layer_overrides(const Profile& profile, const ConfigReader& config, const std::string& prefix) {
  const std::string key = prefix + std::string(by_layer_key);
  const Value* table = value_at(config, key);
  if (table == nullptr || table->get<Value::Object>() == nullptr) return;
  for (const auto& [layer, own] : *table->get<Value::Object>()) {
    if (own.get<Value::Object>() == nullptr) config.reject(key, "must have an object for each layer");
    for (const auto& [name, unread] : *own.get<Value::Object>()) {
      if (std::ranges::count(profile.fields, fmt::format("{}.{}", key, name)) == 0) config.refuse(key);
    }
  }
}

}  // namespace

Model::Model(std::shared_ptr<const Profile> profile, const ConfigReader& config) : profile_(std::move(profile)) {
  check_layer_overrides(*profile_, config, "");
  for (const auto& [key, model_type] : profile_->parts) {
    const Value* given = value_at(config, key);
    if (given != nullptr && *given != Value(model_type)) refuse(fmt::format("a {} other than {}", key, model_type));
    check_layer_overrides(*profile_, config, key.substr(0, key.rfind('.') + 1));
  }
  std::vector<Term> keys;
  for (std::size_t i = 0; i < profile_->keys.size(); ++i) {
    const Value* given = value_at(config, profile_->keys[i]);
    const Term fallback(profile_->defaults[i]);
    keys.push_back(given != nullptr ? Term(*given) : fallback);
    if (fallback.kind == Term::Kind::number && keys.back().kind == Term::Kind::text) {
      config.reject(profile_->keys[i], "must not be text");
    }
  }
  values_.reserve(profile_->rules.size());
  for (const FieldRule& rule : profile_->rules) {
    stop_if_interrupted();
    std::optional<Value> value = follow(rule, keys);
    fields_.push_back(value ? Term(values_.emplace_back(std::move(*value))) : Term());
  }
  for (const Expression& requirement : profile_->requirements) {
    if (!requirement.holds(scope())) refuse("this config", {&requirement});
  }
}

const Form& Model::form_of(const Pattern& pattern, const Scope& scope) const {
  const auto found = std::ranges::find_if(pattern.forms, [&](const Form& form) { return form.when.holds(scope); });
  if (found != pattern.forms.end()) return *found;
  std::vector<const Expression*> causes;
  for (const Form& form : pattern.forms) causes.push_back(&form.when);
  refuse("this config's " + pattern.path, causes);
}

std::int64_t Model::count(const Expression& expression, const Scope& scope, std::int64_t most) const {
  const Term term = expression(scope);
  if (!is_whole(term, 0, static_cast<double>(most))) {
    refuse(fmt::format("a size that is no whole number from 0 to {}", most), {&expression});
  }
  return static_cast<std::int64_t>(term.number);
}

Shape Model::shape(std::span<const Expression> sizes, const Scope& scope) const {
  if (sizes.size() > Shape::max_rank) refuse("a weight with so many axes");
  Shape shape;
  for (const Expression& size : sizes) {
    const std::int64_t most = limits::learned_parameters / shape.numel();
    shape.push_back(count(size, scope, most));
    if (shape[-1] == 0) refuse("a weight of no size", {&size});
  }
  return shape;
}

FusedExperts::Layout Model::experts(const Form& form, const Scope& scope) const {
  const std::vector<Weight>& weights = form.parameters;
  if (weights.size() != 2 && weights.size() != 4) refuse("experts with these parameters");
  const bool biased = weights.size() == 4;
  const bool gated = weights[0].name == "gate_up_proj";
  const Shape first = shape(weights[0].sizes, scope);
  const Shape second = shape(weights[biased ? 2 : 1].sizes, scope);
  if (first.rank() != 3 || second.rank() != 3) refuse("experts with these parameters");
  const bool transposed = form.transposed;
  const FusedExperts::Layout layout{first[0],  second[transposed ? 2 : 1], second[transposed ? 1 : 2], gated, biased,
                                    transposed};
  if (first[transposed ? 2 : 1] != layout.width * (gated ? 2 : 1) || first[transposed ? 1 : 2] != layout.hidden ||
      layout.experts > limits::experts) {
    refuse("experts of these shapes");
  }
  return layout;
}

void Model::refuse(const std::string& what, const std::vector<const Expression*>& causes) const {
  std::vector<std::size_t> read;
  for (const Expression* cause : causes) cause->collect_names(read);
  std::vector<std::string> names;
  std::vector<std::string> unknown;
  for (const std::size_t index : read) {
    (fields_[index].kind == Term::Kind::failed ? unknown : names).push_back(profile_->fields[index]);
  }
  const std::string detail = !unknown.empty() ? fmt::format(" (memplan cannot work out its {})", join(unknown, ", "))
                             : names.empty()  ? ""
                                              : fmt::format(" (see its {})", join(names, ", "));
  throw Unsupported(
      "model", fmt::format("the family {} was not learned for {}{}; if transformers can run it, "
                           "`memplan learn MODEL --output FOLDER/family.json` makes a profile for --profiles FOLDER",
                           quote(profile_->name), what, detail));
}

}  // namespace memplan::learned
