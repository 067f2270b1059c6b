// Qwen3-Next and Qwen3.5: linear attention in most layers, and gated attention in the others.
#include <array>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/limits.h"
#include "families/family.h"
#include "families/reading/llama_like.h"
#include "families/reading/mixture.h"
#include "families/towers/towers.h"
#include "nn/attention.h"
#include "nn/experts/sparse_block.h"
#include "nn/linear_attention/gated_delta_net.h"
#include "nn/rotary.h"
#include "spec/linear_attention.h"
#include "torch/ops.h"

namespace memplan {
namespace {

Architecture read_hybrid(const ConfigReader& config, ConfigDefaults defaults, bool joint_projections) {
  defaults.heads = 16;
  defaults.head_dim = 256;
  defaults.max_positions = 32768;
  Architecture model = read_llama_like(config, defaults);
  read_attention_bias(config, model);
  model.norm = NormKind::rms_offset;
  model.rotary_width = read_rotary_width(config, model.head_dim, 0.25);
  model.default_lora_targets = {};

  LinearAttention linear{.key_heads = config.size("linear_num_key_heads", 16, most::heads),
                         .value_heads = config.size("linear_num_value_heads", 32, most::heads),
                         .key_dim = config.size("linear_key_head_dim", 128, most::head_dim),
                         .value_dim = config.size("linear_value_head_dim", 128, most::head_dim),
                         .filter_length = config.size("linear_conv_kernel_dim", 4, limits::filter_length),
                         .joint_projections = joint_projections};
  if (linear.value_heads % linear.key_heads != 0) {
    config.reject("linear_num_key_heads", "must divide linear_num_value_heads");
  }
  const std::vector<std::string> types = config.texts("layer_types");
  const auto interval = static_cast<std::size_t>(config.size("full_attention_interval", 4, most::layers));
  for (std::size_t i = 0; i < model.sliding_layers.size(); ++i) {
    linear.layers.push_back(i < types.size() ? types[i] == "linear_attention" : (i + 1) % interval != 0);
  }
  model.linear_attention = std::make_shared<const LinearAttention>(std::move(linear));
  return model;
}

MixtureOfExperts read_with_shared_expert(const ConfigReader& config, const Architecture& model, std::int64_t experts,
                                         std::int64_t active) {
  const MixtureKeys keys{{"num_experts", experts}, {"num_experts_per_tok", active}, {"moe_intermediate_size", 512}};
  MixtureOfExperts mixture = read_qwen_mixture(config, model, keys, true);
  mixture.shared_width = config.size("shared_expert_intermediate_size", 512, most::intermediate);
  return mixture;
}

Architecture read_wrapper(const ConfigReader& config, std::string_view text_type, const std::string& block_class) {
  Architecture model = read_family(config.nested("text_config"), text_type);
  model.tied_embeddings = config.flag("tie_word_embeddings", model.tied_embeddings);
  model.paths.decoder = "model.language_model";
  model.auto_class_drops_towers = true;
  add_qwen3_towers(config, model, block_class, false);
  return model;
}

Architecture read_qwen3_next(const ConfigReader& config) {
  Architecture model = read_hybrid(
      config, {.vocab_size = 151936, .hidden_size = 2048, .intermediate_size = 5632, .layers = 48, .kv_heads = 2},
      true);
  set_mixture(model, read_with_shared_expert(config, model, 512, 10));
  return model;
}

Architecture read_qwen3_5_text(const ConfigReader& config) {
  return read_hybrid(config, {.vocab_size = 248320, .intermediate_size = 12288, .kv_heads = 4}, false);
}

Architecture read_qwen3_5_moe_text(const ConfigReader& config) {
  Architecture model =
      read_hybrid(config, {.vocab_size = 248320, .hidden_size = 2048, .layers = 40, .kv_heads = 2}, false);
  MixtureOfExperts mixture = read_with_shared_expert(config, model, 256, 8);
  mixture.once_modules = mixture.peft_knows_old_names = false;
  set_mixture(model, std::move(mixture));
  return model;
}

Architecture read_qwen3_5(const ConfigReader& config) {
  return read_wrapper(config, "qwen3_5_text", "Qwen3_5VisionBlock");
}

Architecture read_qwen3_5_moe(const ConfigReader& config) {
  return read_wrapper(config, "qwen3_5_moe_text", "Qwen3_5MoeVisionBlock");
}

// The queries' projection also makes a gate for the output.
class GatedAttention : public AttentionModule {
 public:
  GatedAttention(Module& parent, std::string name, const Architecture& a, int layer)
      : AttentionModule(parent, std::move(name), a, layer),
        query_(add_child<Linear>("q_proj", a.hidden_size, 2 * a.heads * a.head_dim, a.qkv_bias)),
        key_(add_child<Linear>("k_proj", a.hidden_size, a.kv_heads * a.head_dim, a.qkv_bias)),
        value_(add_child<Linear>("v_proj", a.hidden_size, a.kv_heads * a.head_dim, a.qkv_bias)),
        output_(add_child<Linear>("o_proj", a.heads * a.head_dim, a.hidden_size, a.output_bias)),
        query_norm_(add_child<Norm>("q_norm", a.head_dim, a.norm)),
        key_norm_(add_child<Norm>("k_norm", a.head_dim, a.norm)) {}

 protected:
  Tensor forward(const Inputs& inputs) override {
    const Tensor& x = inputs.hidden;
    const std::int64_t head = architecture().head_dim;
    std::vector<Tensor> halves =
        split(reshape(query_(x), {x.size(0), x.size(1), -1, 2 * head}), -1, std::array{head, head});
    const Tensor gate = reshape(halves[1], {x.size(0), x.size(1), -1});
    Tensor query = transpose(query_norm_(halves[0]), 1, 2);
    halves.clear();
    Tensor key = transpose(key_norm_(reshape(key_(x), {x.size(0), x.size(1), -1, head})), 1, 2);
    Tensor value = split_heads(value_(x));
    Tensor rotated_query = apply_partial_rotary(query, inputs);
    Tensor rotated_key = apply_partial_rotary(key, inputs);
    query = std::move(rotated_query);
    key = std::move(rotated_key);
    update_cache(key, value, inputs);
    Tensor attended = attend_and_merge(query, key, value, inputs);
    attended = mul(attended, sigmoid(gate), "gated");
    return output_(attended);
  }

 private:
  Linear& query_;
  Linear& key_;
  Linear& value_;
  Linear& output_;
  Norm& query_norm_;
  Norm& key_norm_;
};

Blocks qwen_hybrid_blocks() {
  Blocks blocks = llama_blocks();
  blocks.attention = [](Module& parent, std::string name, const Architecture& a, int layer) -> Module& {
    if (a.linear_attention->layers[static_cast<std::size_t>(layer)]) return parent.add_child<GatedDeltaNet>(a);
    return parent.add_child<GatedAttention>(std::move(name), a, layer);
  };
  blocks.mlp = add_mlp_or_experts;
  return blocks;
}

}  // namespace

Family qwen3_next_family() {
  using enum KernelPart;
  return {
      .model_type = "qwen3_next",
      .layer_class = "Qwen3NextDecoderLayer",
      .read = read_qwen3_next,
      .blocks = qwen_hybrid_blocks,
      .first_transformers = Version{4, 57},
      .sdpa = sdpa_from_the_start,
      .classifier = always,
      .quirks = Quirks{},
      .kernels = Kernels{{"liger",
                          {linear_cross_entropy, gated_mlp, norms, late_head_norms, layer_norms_copy, final_norm_copies,
                           experts}}},
  };
}

Family qwen3_5_text_family() {
  using enum KernelPart;
  return {
      .model_type = "qwen3_5_text",
      .layer_class = "Qwen3_5DecoderLayer",
      .read = read_qwen3_5_text,
      .blocks = qwen_hybrid_blocks,
      .first_transformers = Version{5, 2},
      .sdpa = sdpa_from_the_start,
      .classifier = always,
      .quirks = Quirks{},
      .kernels =
          Kernels{{"liger",
                   {linear_cross_entropy, gated_mlp, norms, late_head_norms, layer_norms_copy, final_norm_copies}}},
  };
}

Family qwen3_5_family() {
  using enum KernelPart;
  return {
      .model_type = "qwen3_5",
      .layer_class = language_models_layers,
      .read = read_qwen3_5,
      .blocks = language_models_blocks,
      .first_transformers = Version{5, 2},
      .sdpa = sdpa_from_the_start,
      .classifier = always,
      .quirks = Quirks{},
      .kernels =
          Kernels{{"liger",
                   {linear_cross_entropy, gated_mlp, norms, late_head_norms, layer_norms_copy, final_norm_copies}}},
  };
}

Family qwen3_5_moe_text_family() {
  using enum KernelPart;
  return {
      .model_type = "qwen3_5_moe_text",
      .layer_class = "Qwen3_5MoeDecoderLayer",
      .read = read_qwen3_5_moe_text,
      .blocks = qwen_hybrid_blocks,
      .first_transformers = Version{5, 2},
      .sdpa = sdpa_from_the_start,
      .classifier = never,
      .quirks = Quirks{},
      .kernels = Kernels{{"liger",
                          {linear_cross_entropy, gated_mlp, norms, late_head_norms, layer_norms_copy, final_norm_copies,
                           experts}}},
  };
}

Family qwen3_5_moe_family() {
  using enum KernelPart;
  return {
      .model_type = "qwen3_5_moe",
      .layer_class = language_models_layers,
      .read = read_qwen3_5_moe,
      .blocks = language_models_blocks,
      .first_transformers = Version{5, 2},
      .sdpa = sdpa_from_the_start,
      .classifier = never,
      .quirks = Quirks{},
      .kernels = Kernels{{"liger",
                          {linear_cross_entropy, gated_mlp, norms, late_head_norms, layer_norms_copy, final_norm_copies,
                           experts}}},
  };
}

}  // namespace memplan
