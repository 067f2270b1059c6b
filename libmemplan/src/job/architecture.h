#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/value.h"

namespace memplan {

// A model's numbers and traits, as its config and its Hugging Face class give them.
struct Architecture {
  std::string model_type;
  std::string layer_class;  // "LlamaDecoderLayer": what FSDP is told to wrap
  std::optional<DType> checkpoint_dtype;
  bool supports_sdpa = true;

  std::int64_t vocab_size = 0;
  std::int64_t hidden_size = 0;
  std::int64_t intermediate_size = 0;
  std::int64_t max_positions = 0;
  int layers = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;

  bool tied_embeddings = false;
  bool use_cache = true;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  double attention_dropout = 0;
  std::int64_t sliding_window = 0;   // 0: none
  std::vector<bool> sliding_layers;  // one entry a layer
};

// Reads a parsed config.json. Throws InputError for a bad key, and Unsupported for a family that is not modelled.
Architecture read_architecture(const Value& config);

}  // namespace memplan
