#include "families/towers/parts.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/limits.h"
#include "families/reading/llama_like.h"
#include "nn/activation.h"
#include "nn/attention_backends.h"
#include "spec/behaviour/images.h"
#include "torch/ops.h"
#include "torch/patches.h"

namespace memplan {

Part running(Part part, std::function<Tensor(PartModule&, const Inputs&)> forward) {
  part.forward = std::make_shared<const PartForward>(PartForward{std::move(forward)});
  return part;
}

Part tower_layer(Part part, std::function<Tensor(PartModule&, const Inputs&)> forward) {
  part.checkpoints = true;
  return running(std::move(part), std::move(forward));
}

Part patch_convolution(std::string name, std::int64_t values, std::int64_t width, bool bias) {
  return running(Part::convolution(std::move(name), values, width, bias), [bias](PartModule& self, const Inputs& in) {
    return convolve_patches(in.hidden, self.parameter(0), bias ? self.parameter(1) : Tensor());
  });
}

Part plain_mlp(std::string name, std::string class_name, Part first, Activation activation, Part second) {
  return running({std::move(name), std::move(class_name), {std::move(first), std::move(second)}},
                 [activation](PartModule& self, const Inputs& inputs) {
                   const Tensor activated = activate(activation, (*self.children()[0])(inputs.hidden));
                   return (*self.children()[1])(activated);
                 });
}

Part gated_mlp(std::string name, std::string class_name, std::vector<Part> projections, Activation activation) {
  return running({std::move(name), std::move(class_name), std::move(projections)},
                 [activation](PartModule& self, const Inputs& inputs) {
                   Tensor gated = activate(activation, self["gate_proj"](inputs.hidden));
                   gated = mul(gated, self["up_proj"](inputs.hidden), "gated");
                   return self["down_proj"](gated);
                 });
}

Tensor NormedBranches::operator()(PartModule& self, const Inputs& inputs) const {
  Tensor attention_weights;
  Inputs branch = inputs.with(self[first_norm](inputs.hidden));
  branch.attention_weights = &attention_weights;
  Tensor& hidden = branch.hidden;
  hidden = self[attention](branch);
  hidden = add(inputs.hidden, hidden, "residual");
  const Tensor residual = hidden;
  hidden = self[second_norm](hidden);
  hidden = self[mlp](hidden);
  return add(residual, hidden, "output");
}

Tensor run_tower_layers(PartModule& self, const Inputs& inputs, std::int64_t chosen) {
  const bool keeps_all = chosen >= 0 && !towers_keep_only_chosen_layer(self.process().stack());
  std::vector<Tensor>& kept = self.other_outputs;
  Inputs arguments = inputs;
  std::int64_t index = 0;
  const auto keep = [&] {
    if (index == chosen || keeps_all) kept.insert(index == chosen ? kept.begin() : kept.end(), arguments.hidden);
    ++index;
  };
  keep();
  for (const auto& layer : self["layers"].children()) {
    arguments.hidden = (*layer)(arguments);
    keep();
  }
  return arguments.hidden;
}

Tensor call_for_all(Module& part, const Inputs& inputs, std::vector<Tensor>& others) {
  Tensor output = part(inputs);
  others = std::exchange(dynamic_cast<PartModule&>(part).other_outputs, {});
  return output;
}

Tensor as_heads(const Tensor& x, std::int64_t head_dim) {
  return transpose(reshape(x, {x.size(0), x.size(1), -1, head_dim}), 1, 2);
}

Tensor attend_to_patches(const PartModule& self, const Tensor& query, const Tensor& key, const Tensor& value,
                         const Inputs& inputs, double dropout) {
  const Tensor attended = attend(self.spec(), query, key, value, inputs, {.dropout = dropout});
  return contiguous(reshape(attended, {attended.size(0), attended.size(1), -1}));
}

void add_patch_rotary_tables(Inputs& inputs, const Shape& shape, DType dtype) {
  const Tensor angles = empty_beside(inputs.hidden, shape.with(-1, ceil_div(shape[-1], 2)), DType::float32, "angles");
  Tensor cos = scale(empty_like(angles, "cos"), "cos");
  Tensor sin = scale(empty_like(angles, "sin"), "sin");
  for (Tensor* table : {&cos, &sin}) *table = empty_beside(angles, shape, DType::float32, "table");
  inputs.cos = to(cos, dtype);
  inputs.sin = to(sin, dtype);
}

Activation read_tower_activation(const ConfigReader& config, std::string_view key, std::string_view fallback,
                                 ImagePath& path) {
  const std::optional<Activation> activation = activation_named(config.text(key, fallback));
  if (!activation) path.refused_key = key;
  return activation.value_or(Activation::identity);
}

std::int64_t read_tower_head_dim(const ConfigReader& vision, std::string_view heads_key, std::int64_t heads,
                                 std::int64_t width, ImagePath& path) {
  heads = vision.size(heads_key, heads, most::heads);
  if (width % heads != 0) path.refused_key = heads_key;
  return ceil_div(width, heads);
}

std::int64_t read_feature_layer(const ConfigReader& config, std::int64_t fallback, std::int64_t layers,
                                ImagePath& path) {
  constexpr std::string_view key = "vision_feature_layer";
  const auto states = static_cast<double>(layers + 1);
  const double given = config.length(key) > 0 ? states : config.number(key, static_cast<double>(fallback));
  if (given >= -states && given < states) return static_cast<std::int64_t>(given < 0 ? given + states : given);
  path.refused_key = key;
  return 0;
}

std::int64_t read_patch_values(const ConfigReader& vision, std::string_view channels_key, std::int64_t patch_size) {
  const std::int64_t edge = vision.size("patch_size", patch_size, limits::patch_side);
  return vision.size(channels_key, 3, 64) * edge * edge;
}

void set_image_path(Architecture& model, ImagePath path) {
  model.image_path = std::make_shared<const ImagePath>(std::move(path));
}

}  // namespace memplan
