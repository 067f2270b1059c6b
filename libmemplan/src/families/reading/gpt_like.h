#pragma once

#include <string_view>

#include "families/reading/llama_like.h"

namespace memplan {

// What the families with LayerNorm and an MLP without a gate share.

// These classes take some sizes under two names. If both are given, the common one wins.
struct OwnKeys {
  std::string_view hidden_size = "hidden_size";
  std::string_view layers = "num_hidden_layers";
  std::string_view heads = "num_attention_heads";
  std::string_view max_positions = "max_position_embeddings";
  std::string_view intermediate_size;
};

// An intermediate size of 0 in `defaults` is four times the hidden size.
Architecture read_gpt_like(const ConfigReader& config, const OwnKeys& keys, const ConfigDefaults& defaults);

}  // namespace memplan
