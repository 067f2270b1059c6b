// Qwen3-Next and Qwen3.5: linear attention in most layers, and gated attention in the others.
#include "spec/linear_attention.h"

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "nn/attention.h"
#include "nn/blocks.h"
#include "nn/experts/sparse_block.h"
#include "nn/linear_attention/gated_delta_net.h"
#include "nn/rotary.h"
#include "torch/ops.h"

namespace memplan {
namespace {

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
    attended = mul(attended, activation_saving_output(gate, "sigmoid"), "gated");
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

}  // namespace

Blocks qwen_hybrid_blocks() {
  Blocks blocks = llama_blocks();
  blocks.attention = [](Module& parent, std::string name, const Architecture& a, int layer) -> Module& {
    if (a.linear_attention->layers[static_cast<std::size_t>(layer)]) return parent.add_child<GatedDeltaNet>(a);
    return parent.add_child<GatedAttention>(std::move(name), a, layer);
  };
  blocks.mlp = add_mlp_or_experts;
  return blocks;
}

}  // namespace memplan
