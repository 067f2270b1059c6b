#include "model/attention.h"

#include "model/attention_backends.h"
#include "model/rotary.h"
#include "tensor/ops.h"

namespace memplan {

SelfAttention::SelfAttention(Module& parent, std::string name, const Architecture& a)
    : Module(parent, std::move(name), "Attention"),
      architecture_(a),
      query_(add_child<Linear>("q_proj", a.hidden_size, a.heads * a.head_dim, a.qkv_bias)),
      key_(add_child<Linear>("k_proj", a.hidden_size, a.kv_heads * a.head_dim, a.qkv_bias)),
      value_(add_child<Linear>("v_proj", a.hidden_size, a.kv_heads * a.head_dim, a.qkv_bias)),
      output_(add_child<Linear>("o_proj", a.heads * a.head_dim, a.hidden_size, a.output_bias)) {
  if (a.qk_norm) {
    query_norm_ = &add_child<RmsNorm>("q_norm", a.head_dim);
    key_norm_ = &add_child<RmsNorm>("k_norm", a.head_dim);
  }
}

Tensor SelfAttention::project(Linear& projection, RmsNorm* norm, const Tensor& x) const {
  Tensor heads = reshape(projection(x), {x.size(0), x.size(1), -1, architecture_.head_dim});
  if (norm != nullptr) heads = (*norm)(heads);
  return transpose(heads, 1, 2);
}

Tensor SelfAttention::forward(const Inputs& inputs) {
  const Tensor& x = inputs.hidden;
  Tensor query = project(query_, query_norm_, x);
  Tensor key = project(key_, key_norm_, x);
  Tensor value = project(value_, nullptr, x);
  Tensor rotated_query = apply_rotary(query, inputs);
  Tensor rotated_key = apply_rotary(key, inputs);
  query = std::move(rotated_query);
  key = std::move(rotated_key);
  if (inputs.cache != nullptr) {
    key = inputs.cache->emplace_back(cat({&key, 1}, -2, "cached_keys"));
    value = inputs.cache->emplace_back(cat({&value, 1}, -2, "cached_values"));
  }
  const Tensor attended = attend(query, key, value, inputs, {architecture_.attention_dropout});
  return output_(reshape(attended, {x.size(0), x.size(1), -1}));
}

}  // namespace memplan
