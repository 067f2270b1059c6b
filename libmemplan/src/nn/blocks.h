#pragma once

#include <string>
#include <utility>

#include "nn/module.h"

namespace memplan {

class Decoder;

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
};

Blocks llama_blocks();

}  // namespace memplan
