#pragma once

#include <functional>
#include <string>
#include <vector>

#include "nn/linear.h"

namespace memplan {

// What `get_image_features` returns.
struct ImageFeatures {
  Tensor merged;              // for the places of the image tokens
  std::vector<Tensor> deep;   // one to add after each of the language model's first layers
  std::vector<Tensor> other;  // the tower's hidden states
};

// How a multimodal wrapper brings images to its language model.
struct ImagePath {
  // Given the wrapper's `model`, and pixels as [images, patches, values].
  std::function<ImageFeatures(Module& model, const Tensor& pixels)> encode;
  bool joins_images = true;             // their features come one by one
  bool returns_features = true;         // as `image_hidden_states`
  bool always_holds_outputs = false;    // of the tower, in the releases in which other families drop them
  bool counts_selected_values = false;  // to check that they are as many as the features
  bool positions_in_sections = false;
  std::vector<std::string> liger_norms{};  // the names of those in the tower that it replaces
  VersionRange liger_rotates = never;      // the releases in which it replaces the tower's rotary step
  BothWays both_ways = BothWays::never;
  std::string refused_key;  // of the config: its value is modelled only without images
};

// The language model's input, with what the wrapper holds meanwhile.
struct MergedImages {
  TokenBatch batch;
  std::vector<Tensor> held;
  std::vector<Tensor> returned;  // among the model's outputs
};

// Looks up the batch's tokens, and puts the features of its images in their places.
MergedImages merge_images(Module& root, Embedding& embedding, const TokenBatch& batch);

// Qwen3-VL's `_deepstack_process`.
Tensor add_deep_features(const Tensor& hidden, const Tensor& features);

}  // namespace memplan
