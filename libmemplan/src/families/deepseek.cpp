// DeepSeek V2 and V3, as transformers' own classes build them.
#include "families/deepseek.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/limits.h"
#include "families/family.h"
#include "families/mixture.h"

namespace memplan {
namespace {

void read_latent_attention(const ConfigReader& config, Architecture& model, LatentAttention::Rotation rotation) {
  const LatentAttention latent{
      .query_rank = config.is_null("q_lora_rank") ? 0 : config.size("q_lora_rank", 1536, most::hidden),
      .key_value_rank = config.size("kv_lora_rank", 512, most::hidden),
      .plain_dim = config.size("qk_nope_head_dim", 128, most::head_dim),
      .rotary_dim = config.size("qk_rope_head_dim", 64, most::head_dim),
      .value_dim = config.size("v_head_dim", 128, most::head_dim),
      .rotation = rotation};
  if (latent.rotary_dim % 2 != 0) config.reject("qk_rope_head_dim", "must be even");
  if (model.kv_heads != model.heads) config.reject("num_key_value_heads", "must equal num_attention_heads");
  read_attention_bias(config, model);
  model.head_dim = latent.plain_dim + latent.rotary_dim;
  model.rotary_width = latent.rotary_dim;
  model.latent_attention = std::make_shared<const LatentAttention>(latent);
  model.default_lora_targets = {};
}

void read_shared_and_dense(const ConfigReader& config, MixtureOfExperts& mixture, std::int64_t shared,
                           std::int64_t dense_layers) {
  mixture.shared_width = mixture.width * config.size("n_shared_experts", shared, limits::experts);
  if (mixture.shared_width > most::intermediate) config.reject("n_shared_experts", "makes the shared MLP too wide");
  const std::int64_t dense = config.count("first_k_dense_replace", dense_layers);
  std::fill_n(mixture.sparse_layers.begin(), std::min<std::int64_t>(dense, std::ssize(mixture.sparse_layers)), false);
  mixture.has_router_loss = false;
}

}  // namespace

Architecture read_deepseek_v2(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {.vocab_size = 102400});
  read_latent_attention(config, model, LatentAttention::Rotation::complex);
  model.mlp_bias = config.flag("mlp_bias", false);
  if (!config.has("num_experts_per_tok")) config.reject("num_experts_per_tok", "is missing");
  MixtureOfExperts mixture =
      read_mixture(config, model, MixtureKind::deepseek_v2,
                   {{"n_routed_experts", 64}, {"num_experts_per_tok", 1}, {"moe_intermediate_size", 1407}});
  read_shared_and_dense(config, mixture, 2, 0);
  mixture.limits_groups = config.text("topk_method", "greedy") != "greedy";
  set_mixture(model, std::move(mixture));
  return model;
}

Architecture read_deepseek_v3(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {.vocab_size = 129280,
                                                .hidden_size = 7168,
                                                .intermediate_size = 18432,
                                                .layers = 61,
                                                .heads = 128,
                                                .kv_heads = 128,
                                                .max_positions = 4096});
  using enum LatentAttention::Rotation;
  read_latent_attention(config, model, config.flag("rope_interleave", true) ? interleaved : halves);
  MixtureOfExperts mixture =
      read_mixture(config, model, MixtureKind::deepseek_v3,
                   {{"n_routed_experts", 256}, {"num_experts_per_tok", 8}, {"moe_intermediate_size", 2048}});
  read_shared_and_dense(config, mixture, 1, 3);
  mixture.normalizes = config.flag("norm_topk_prob", true);
  set_mixture(model, std::move(mixture));
  return model;
}

}  // namespace memplan
