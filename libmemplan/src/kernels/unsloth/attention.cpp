// unsloth/utils: attention_dispatch.py and hf_packed_attention.py, where neither flash-attn nor xformers is installed.
#include "kernels/unsloth/attention.h"

#include "nn/attention_backends.h"
#include "torch/flash.h"
#include "torch/ops.h"
#include "torch/sdpa.h"
#include "torch/sdpa_kernels.h"

namespace memplan {
namespace {

constexpr std::int64_t cudnn_length_bucket = 128;

SdpaKernel kernel_for_shared_heads(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
  return choose_sdpa_kernel({query, key, value, mask, 0, true});
}

// Keys and values are repeated for each head only if no fused kernel would take them shared.
Tensor fused_sdpa(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
  const bool shares = kernel_for_shared_heads(query, key, value, mask) != SdpaKernel::math;
  const Tensor keys = shares ? key : repeat_kv(key, query.size(1));
  const Tensor values = shares ? value : repeat_kv(value, query.size(1));
  return scaled_dot_product_attention(query, keys, values, mask, 0);
}

// cuDNN plans anew for each length, so it is given few of them. A whole bucket is added to a multiple.
Tensor bucketed_sdpa(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
  if (mask || kernel_for_shared_heads(query, key, value, mask) != SdpaKernel::cudnn)
    return fused_sdpa(query, key, value, mask);
  const std::int64_t length = round_up(query.size(2) + 1, cudnn_length_bucket);
  const Tensor queries = pad(query, 2, length);
  const Tensor keys = pad(key, 2, length);
  const Tensor values = pad(value, 2, length);
  return slice(fused_sdpa(queries, keys, values, mask), 2, query.size(2));
}

// For a flattened batch, each layer makes its own from the distances between positions.
Tensor window_mask(const Tensor& query, const RowLayout& layout) {
  const Shape square{1, 1, layout.length, layout.length};
  if (!layout.by_positions) return empty_beside(query, square, DType::boolean, "mask");
  Tensor mask = empty_beside(query, square, query.dtype(), "mask");
  const Tensor too_far = empty_like(mask, DType::boolean, "mask");
  const Tensor distances = empty_like(mask, DType::int64, "mask");
  scratch(empty_like(mask, "mask"));
  return mask;
}

Tensor by_token(const Tensor& heads, const Tensor& query) {
  return reshape(transpose(heads, 1, 2), {query.size(0), query.size(2), -1});
}

}  // namespace

Tensor unsloth_attention(const Tensor& query, const Tensor& key, const Tensor& value, const RowLayout& layout,
                         std::int64_t window) {
  const auto category = categorized(query.process(), Category::attention);
  const Tensor band = window > 0 && layout.length > window ? window_mask(query, layout) : Tensor();
  if (!layout.by_positions) return by_token(bucketed_sdpa(query, key, value, band), query);
  // Sequences of one length go as a batch. Uneven ones hold no more than one sequence of all their tokens.
  const std::int64_t length = query.size(2) % layout.length == 0 ? layout.length : query.size(2);
  const auto as_rows = [length](const Tensor& x) {
    return transpose(reshape(select(x, 0), {x.size(1), -1, length, x.size(3)}), 0, 1);
  };
  const Tensor queries = as_rows(query);
  const Tensor keys = as_rows(key);
  const Tensor values = as_rows(value);
  const Tensor mask = band ? alias(band, {1, 1, length, length}) : Tensor();
  const Tensor rows = bucketed_sdpa(queries, keys, values, mask);
  const Tensor merged = by_token(rows, query);
  return cat({&merged, 1}, 0, "output");
}

Tensor unsloth_patched_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Inputs& inputs,
                                 bool flex) {
  const auto category = categorized(query.process(), Category::attention);
  const bool by_lengths = inputs.layout.by_positions && query.process().card().compute_capability >= 80;
  if (!flex && !by_lengths) return by_token(fused_sdpa(query, key, value, inputs.mask), query);
  // Flex attention keeps what FlashAttention does.
  const Tensor queries = transpose(query, 1, 2);
  const Tensor keys = transpose(key, 1, 2);
  const Tensor values = transpose(value, 1, 2);
  const Tensor output = flash_attention(queries, keys, values,
                                        {.within_sdpa = true, .sequences = by_lengths ? inputs.layout.sequences : 0});
  return reshape(output, {query.size(0), query.size(2), -1});
}

}  // namespace memplan
