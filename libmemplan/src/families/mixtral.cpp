#include "families/family.h"
#include "families/reading/llama_like.h"
#include "families/reading/mixture.h"
#include "nn/experts/sparse_block.h"

namespace memplan {
namespace {

Architecture read_mixtral(const ConfigReader& config) {
  Architecture model = read_llama_like(config, {.intermediate_size = 14336, .kv_heads = 8, .max_positions = 131072});
  model.sliding_window = config.has("sliding_window") ? read_window(config) : 0;
  model.sliding_layers.assign(model.sliding_layers.size(), model.sliding_window > 0);
  MixtureOfExperts mixture =
      read_mixture(config, model, MixtureKind::mixtral,
                   {{"num_local_experts", 8}, {"num_experts_per_tok", 2}, {"intermediate_size", 14336}});
  mixture.names = {"w1", "w3", "w2"};
  mixture.normalizes = true;
  mixture.jitters = config.number("router_jitter_noise", 0) > 0;
  set_mixture(model, std::move(mixture));
  return model;
}

}  // namespace

Family mixtral_family() {
  using enum KernelPart;
  return {
      .model_type = "mixtral",
      .layer_class = "MixtralDecoderLayer",
      .read = read_mixtral,
      .blocks = mixture_blocks,
      .first_transformers = Version{4, 36},
      .sdpa = since({4, 37}),
      .classifier = always,
      .quirks = Quirks{{Quirk::loss_takes_token_count, {{4, 46, 2}, {4, 47, 1}}},
                       {Quirk::layers_keep_rotary_tables, before({4, 48})},
                       {Quirk::flash_gets_repeated_heads, before({4, 48})},
                       {Quirk::checkpointed_from_outside, before({4, 53})},
                       {Quirk::zero3_gathers_experts_whole, always}},
      .kernels = Kernels{{"liger", {linear_cross_entropy, rotary, gated_mlp, norms, experts}}},
  };
}

}  // namespace memplan
