#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "nn/module.h"

namespace memplan {

class Decoder;
class Linear;
struct Outputs;

// A model whose every module is its family's own.
struct WholeModel {
  Decoder* decoder = nullptr;
  Linear* head = nullptr;  // null in a classifier
  std::vector<Module*> towers;
  // From the hidden states, the logits; and the loss, if the batch has labels.
  std::function<void(const TokenBatch& batch, Outputs& outputs)> predict;
};

// The modules that a family is built from. One with a module of its own takes Llama's and replaces that one.
struct Blocks {
  // Adds a child to `parent`, for the decoder layer with this index.
  using Add = Module& (*)(Module& parent, std::string name, const Architecture& architecture, int layer);
  using AddDecoder = Decoder& (*)(Module& parent, std::string name, const Architecture& architecture);

  template <class Block>
  static Module& add(Module& parent, std::string name, const Architecture& architecture, int layer) {
    return parent.add_child<Block>(std::move(name), architecture, layer);
  }
  template <class Block>
  static Decoder& add_decoder(Module& parent, std::string name, const Architecture& architecture) {
    return parent.add_child<Block>(std::move(name), architecture);
  }

  AddDecoder decoder;
  Add layer;
  Add attention;  // these two are for DecoderLayer, and for any other layer that wants them
  Add mlp;
  // If it is set and answers, it stands for all of the above. It does not under another family's wrapper.
  std::optional<WholeModel> (*whole)(Module& root, const Architecture& architecture) = nullptr;
};

Blocks llama_blocks();

}  // namespace memplan
