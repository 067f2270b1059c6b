#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "families/reading/llama_like.h"

namespace memplan {

// A value that the family fixes, or that a key of the config gives.
template <class T>
struct FromConfig {
  std::string key;  // empty: it is fixed
  T fallback{};
};

struct SlidingRule {
  enum class Layers : std::uint8_t { all, layer_types, unrotated, from_layer, all_but_every };

  std::string switch_key;  // if not empty, no layer slides unless the config turns this on
  std::int64_t window = 0;
  Layers layers = Layers::all;
  std::int64_t number = 0;  // of the last two
  bool always_makes_full_mask = false;
};

// How a family that has Llama's modules differs from Llama.
struct LlamaVariant {
  ConfigDefaults defaults;
  std::string activation;
  bool drops_attention = true;  // or else the class never reads `attention_dropout`
  FromConfig<bool> qkv_bias;
  FromConfig<bool> output_bias;
  FromConfig<bool> mlp_bias;
  NormKind norm{};
  NormPlacement norm_placement{};
  QkNorm qk_norm{};
  EmbeddingScale embedding_scale{};
  bool scales_branches = false;
  bool scales_logits = false;
  FromConfig<double> residual_dropout;
  bool rotary_in_fp32 = false;
  bool rotary_by_layer_type = false;
  std::int64_t unrotated_every = 0;  // 0: every layer has rotary positions
  std::optional<SlidingRule> sliding;
  std::vector<std::string> refused_keys;
  bool has_tensor_parallel_plan = false;
  std::vector<std::string> lora_targets;

  Architecture operator()(const ConfigReader& config) const;
};

}  // namespace memplan
