#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "families/reading/config_reader.h"
#include "spec/architecture.h"

namespace memplan {

// Bounds that keep every product of sizes within 64 bits.
namespace most {
inline constexpr std::int64_t vocabulary = 1 << 22;
inline constexpr std::int64_t hidden = 1 << 17;
inline constexpr std::int64_t intermediate = 1 << 20;
inline constexpr std::int64_t positions = 1LL << 31;
inline constexpr std::int64_t layers = 2048;
inline constexpr std::int64_t heads = 1024;
inline constexpr std::int64_t head_dim = 4096;
}  // namespace most

// What a family's config class falls back on. These are Llama's.
struct ConfigDefaults {
  std::int64_t vocab_size = 32000;
  std::int64_t hidden_size = 4096;
  std::int64_t intermediate_size = 11008;
  std::int64_t layers = 32;
  std::int64_t heads = 32;
  std::int64_t kv_heads = 0;  // 0: as many as the query heads
  std::int64_t head_dim = 0;  // 0: the hidden size, split among the heads
  std::int64_t max_positions = 2048;
  bool tied = false;
  double attention_dropout = 0;
  std::string_view activation_key = "hidden_act";
  std::string_view activation = "silu";
};

// The keys that most families spell as Llama does.
Architecture read_llama_like(const ConfigReader& config, const ConfigDefaults& defaults);
// Nothing for one that is not modelled.
std::optional<Activation> activation_named(std::string_view name);
Activation read_activation(const ConfigReader& config, std::string_view key, std::string_view fallback);
// `attention_bias`, for all four projections.
void read_attention_bias(const ConfigReader& config, Architecture& model, bool fallback = false);
// `sliding_window`; 0 if it is null.
std::int64_t read_window(const ConfigReader& config, std::int64_t fallback = 4096);
// `layer_types`, if it is given, in place of what `sliding_layers` holds. No layer slides without a window.
void read_layer_types(const ConfigReader& config, Architecture& model);
// Those from `max_window_layers` on.
void slide_from_layer(const ConfigReader& config, Architecture& model, std::int64_t fallback);
void slide_all_but_every(Architecture& model, std::int64_t period);
// The part of a head that is rotated, from `partial_rotary_factor`.
std::int64_t read_rotary_width(const ConfigReader& config, std::int64_t head_dim, double fallback = 1);

}  // namespace memplan
