#include "families/reading/llama_like.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

namespace memplan {

Architecture read_llama_like(const ConfigReader& config, const ConfigDefaults& defaults) {
  Architecture model;
  model.vocab_size = config.size("vocab_size", defaults.vocab_size, most::vocabulary);
  model.hidden_size = config.size("hidden_size", defaults.hidden_size, most::hidden);
  model.intermediate_size = config.size("intermediate_size", defaults.intermediate_size, most::intermediate);
  model.max_positions = config.size("max_position_embeddings", defaults.max_positions, most::positions);
  model.layers = static_cast<int>(config.size("num_hidden_layers", defaults.layers, most::layers));
  model.heads = config.size("num_attention_heads", defaults.heads, most::heads);
  const bool own_default = defaults.kv_heads > 0 && !config.is_null("num_key_value_heads");
  model.kv_heads = config.size("num_key_value_heads", own_default ? defaults.kv_heads : model.heads, most::heads);
  const std::int64_t share = model.hidden_size / model.heads;
  model.head_dim = config.size("head_dim", defaults.head_dim > 0 ? defaults.head_dim : share, most::head_dim);
  if (model.head_dim < 2) config.reject("num_attention_heads", "leaves no room for a head in hidden_size");
  if (model.heads % model.kv_heads != 0) config.reject("num_key_value_heads", "must divide num_attention_heads");
  model.rotary_width = model.head_dim;
  model.tied_embeddings = config.flag("tie_word_embeddings", defaults.tied);
  model.use_cache = config.flag("use_cache", true);
  model.attention_dropout = config.fraction("attention_dropout", defaults.attention_dropout);
  model.sliding_layers.assign(static_cast<std::size_t>(model.layers), false);
  model.activation = read_activation(config, defaults.activation_key, defaults.activation);
  return model;
}

std::optional<Activation> activation_named(std::string_view name) {
  using enum Activation;
  constexpr auto names = std::to_array<std::pair<std::string_view, Activation>>({
      {"silu", silu},
      {"swish", silu},
      {"mish", mish},
      {"hardswish", hardswish},
      {"leaky_relu", leaky_relu},
      {"relu6", relu6},
      {"gelu", gelu},
      {"gelu_pytorch_tanh", gelu_tanh},
      {"relu", relu},
      {"tanh", tanh},
      {"sigmoid", sigmoid},
      {"relu2", relu_squared},
      {"gelu_new", gelu_new},
      {"gelu_accurate", gelu_new},
      {"gelu_python_tanh", gelu_new},
      {"gelu_fast", gelu_fast},
      {"gelu_python", gelu_erf},
      {"quick_gelu", quick_gelu},
      {"linear", identity},
  });
  for (const auto& [known, activation] : names) {
    if (known == name) return activation;
  }
  return std::nullopt;
}

Activation read_activation(const ConfigReader& config, std::string_view key, std::string_view fallback) {
  const std::optional<Activation> activation = activation_named(config.text(key, fallback));
  if (!activation) config.refuse(key);
  return *activation;
}

void read_attention_bias(const ConfigReader& config, Architecture& model, bool fallback) {
  model.qkv_bias = model.output_bias = config.flag("attention_bias", fallback);
}

std::int64_t read_window(const ConfigReader& config, std::int64_t fallback) {
  return config.is_null("sliding_window") ? 0 : config.size("sliding_window", fallback, most::positions);
}

void read_layer_types(const ConfigReader& config, Architecture& model) {
  const std::vector<std::string> types = config.texts("layer_types");
  for (std::size_t i = 0; i < model.sliding_layers.size(); ++i) {
    if (i < types.size()) model.sliding_layers[i] = types[i] == "sliding_attention";
    if (model.sliding_window == 0) model.sliding_layers[i] = false;
  }
}

void slide_from_layer(const ConfigReader& config, Architecture& model, std::int64_t fallback) {
  const std::int64_t first = std::min<std::int64_t>(config.count("max_window_layers", fallback), model.layers);
  std::fill(model.sliding_layers.begin() + first, model.sliding_layers.end(), true);
}

void slide_all_but_every(Architecture& model, std::int64_t period) {
  for (int i = 0; i < model.layers; ++i) model.sliding_layers[static_cast<std::size_t>(i)] = (i + 1) % period != 0;
}

std::int64_t read_rotary_width(const ConfigReader& config, std::int64_t head_dim, double fallback) {
  constexpr std::string_view key = "partial_rotary_factor";
  const double part = config.nested("rope_parameters").fraction(key, config.fraction(key, fallback));
  const auto width = static_cast<std::int64_t>(static_cast<double>(head_dim) * part);
  if (width < 1) config.reject(key, "leaves nothing of a head to rotate");
  return std::min(head_dim, width + width % 2);
}

}  // namespace memplan
