#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "families/reading/config_reader.h"
#include "nn/images.h"
#include "nn/towers.h"
#include "spec/tower.h"

// What the vision towers share: parts with their forward passes, and the reading of their configs.
namespace memplan {

// `part`, with what it does in a job with images.
Part running(Part part, std::function<Tensor(PartModule& self, const Inputs& inputs)> forward);
// The same for a `GradientCheckpointingLayer`.
Part tower_layer(Part part, std::function<Tensor(PartModule& self, const Inputs& inputs)> forward);

// From pixels as [images, patches, values] to [images, width, patches].
Part patch_convolution(std::string name, std::int64_t values, std::int64_t width, bool bias);
// Two linear layers, with an activation between them.
Part plain_mlp(std::string name, std::string class_name, Part first, Activation activation, Part second);
// `projections` are the gate's, the way up and the way down.
Part gated_mlp(std::string name, std::string class_name, std::vector<Part> projections, Activation activation);

// `x + attention(norm(x))`, and then the same with the MLP. Each is the name of a child.
struct NormedBranches {
  const char* first_norm;
  const char* attention;
  const char* second_norm;
  const char* mlp;

  Tensor operator()(PartModule& self, const Inputs& inputs) const;
};

// Calls each of the list `layers` in turn. The input of layer `chosen`, or past the last its output, goes to the front
// of `other_outputs`, and in older releases all the others go behind it. A negative `chosen` keeps none.
Tensor run_tower_layers(PartModule& self, const Inputs& inputs, std::int64_t chosen = -1);
// Calls a part, and takes its `other_outputs`.
Tensor call_for_all(Module& part, const Inputs& inputs, std::vector<Tensor>& others);

// [images, patches, heads * head size] as [images, heads, patches, head size].
Tensor as_heads(const Tensor& x, std::int64_t head_dim);
// Attention among those, with the heads joined again.
Tensor attend_to_patches(const PartModule& self, const Tensor& query, const Tensor& key, const Tensor& value,
                         const Inputs& inputs, double dropout);
// Sets `cos` and `sin`, of this shape, from the rows and columns of the patches.
void add_patch_rotary_tables(Inputs& inputs, const Shape& shape, DType dtype);

// These leave a value that they cannot model in `refused_key`, since a job without images never meets it.
Activation read_tower_activation(const ConfigReader& config, std::string_view key, std::string_view fallback,
                                 ImagePath& path);
std::int64_t read_tower_head_dim(const ConfigReader& vision, std::string_view heads_key, std::int64_t heads,
                                 std::int64_t width, ImagePath& path);
// `vision_feature_layer`, as `run_tower_layers` counts.
std::int64_t read_feature_layer(const ConfigReader& config, std::int64_t fallback, std::int64_t layers,
                                ImagePath& path);

// The values in one patch of one frame.
std::int64_t read_patch_values(const ConfigReader& vision, std::string_view channels_key, std::int64_t patch_size);

void set_image_path(Architecture& model, ImagePath path);

}  // namespace memplan
