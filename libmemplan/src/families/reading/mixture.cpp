#include "families/reading/mixture.h"

#include <memory>
#include <utility>

#include "base/limits.h"
#include "families/reading/llama_like.h"

namespace memplan {

MixtureOfExperts read_mixture(const ConfigReader& config, const Architecture& model, MixtureKind kind,
                              const MixtureKeys& keys) {
  MixtureOfExperts mixture{kind};
  // transformers 5 takes each of these for the family's own key, and may save it so.
  std::int64_t experts = keys.experts.fallback;
  for (const std::string_view alias : {"num_experts", "num_local_experts"}) {
    experts = config.size(alias, experts, limits::experts);
  }
  mixture.experts = config.size(keys.experts.name, experts, limits::experts);
  mixture.active = config.size(keys.active.name, keys.active.fallback, limits::experts);
  if (mixture.active > mixture.experts) config.reject(keys.active.name, "is more than there are experts");
  mixture.width = config.size(keys.width.name, keys.width.fallback, most::intermediate);
  mixture.sparse_layers.assign(static_cast<std::size_t>(model.layers), true);
  mixture.weighs_router_loss = config.number("router_aux_loss_coef", 0.001) != 0;
  mixture.asks_for_router_loss = config.flag("output_router_logits", false);
  return mixture;
}

MixtureOfExperts read_qwen_mixture(const ConfigReader& config, const Architecture& model, const MixtureKeys& keys,
                                   bool normalizes) {
  MixtureOfExperts mixture = read_mixture(config, model, MixtureKind::qwen, keys);
  mixture.normalizes = config.flag("norm_topk_prob", normalizes);
  const auto step = static_cast<std::size_t>(config.size("decoder_sparse_step", 1, most::layers));
  for (std::size_t i = 0; i < mixture.sparse_layers.size(); ++i) mixture.sparse_layers[i] = (i + 1) % step == 0;
  for (const std::int64_t layer : config.counts("mlp_only_layers")) {
    if (layer < model.layers) mixture.sparse_layers[static_cast<std::size_t>(layer)] = false;
  }
  return mixture;
}

void set_mixture(Architecture& model, MixtureOfExperts mixture) {
  model.mixture = std::make_shared<const MixtureOfExperts>(std::move(mixture));
}

}  // namespace memplan
