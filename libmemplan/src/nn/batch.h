#pragma once

#include <vector>

#include "torch/tensor.h"

namespace memplan {

class GenerationCache;

// How a batch's sequences lie in its rows.
struct RowLayout {
  std::int64_t sequences = 1;
  std::int64_t length = 0;             // of the longest
  bool by_positions = false;           // position ids tell them apart, and there is no mask
  bool packed = false;                 // a row held several before any flattening
  bool padded = false;                 // the attention mask holds a zero
  std::int64_t labels = 0;             // the tokens that a loss scores, at most
  GenerationCache* earlier = nullptr;  // while generating: what the layers kept of the tokens before these
  bool shifted = false;                // the labels were, before the row was split, so its last token is scored too
};

// Where an image's tokens also attend to those of it that follow them.
enum class BothWays : std::uint8_t { never, in_sliding_layers, in_all_layers };

// What the collator hands to the model. Any but `ids` may be `None`.
struct TokenBatch {
  Tensor ids;
  Tensor labels;
  Tensor attention_mask;
  Tensor position_ids;  // given if a row holds several sequences
  Tensor embeddings;    // `inputs_embeds`, from a wrapper that has merged images into them
  Tensor pixels;
  std::vector<Tensor> deep_features;  // from that wrapper too: one to add after each of the first layers
  BothWays images_see_both_ways = BothWays::never;

  RowLayout layout;
  std::int64_t logits_to_keep = 0;               // of the last tokens; 0: all
  bool keeps_by_mask = false;                    // they may be anywhere in the one row, and are copied
  std::vector<Tensor>* hidden_states = nullptr;  // `output_hidden_states`: each layer's input goes here

  // Without position ids, all rows share one table of positions.
  std::int64_t position_rows() const { return position_ids ? position_ids.size(0) : 1; }
};

}  // namespace memplan
