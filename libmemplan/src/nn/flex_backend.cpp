#include "nn/flex_backend.h"

#include <bit>
#include <cstdint>

#include "nn/attention_backends.h"
#include "torch/autocast.h"
#include "torch/autograd.h"
#include "torch/ops.h"

namespace memplan {
namespace {

Tensor row_statistics(const Tensor& query, const char* what) {
  return empty_beside(query, query.shape().without(-1), DType::float32, what);
}

// The mask is a table of blocks, too small to count.
Tensor flex_attention(const Tensor& query, const Tensor& key, const Tensor& value) {
  Op op({"flex_attention"}, query, key, value);
  const Tensor logsumexp = row_statistics(query, "logsumexp");
  const Tensor maxima = row_statistics(query, "maxima");
  Tensor output = empty_like(query, "output");
  for (const Tensor* input : {&query, &key, &value}) op.save(*input);
  op.save_output(output);
  op.save(logsumexp);
  return op.finish(std::move(output), [](Backward& pass) {
    const Tensor delta = row_statistics(pass.saved(0), "delta");
    for (const int input : {0, 2, 1}) pass.give(input, empty_like(pass.saved(input), "grad"));
  });
}

}  // namespace

Tensor flex_backend(const Tensor& query, const Tensor& key, const Tensor& value) {
  const bool shares_heads = std::has_single_bit(static_cast<std::uint64_t>(query.size(1)));
  const Tensor keys = shares_heads ? key : repeat_kv(key, query.size(1));
  const Tensor values = shares_heads ? value : repeat_kv(value, query.size(1));
  const Tensor narrow_query = autocast_low(query);
  const Tensor narrow_keys = autocast_low(keys);
  const Tensor narrow_values = autocast_low(values);
  return contiguous(transpose(flex_attention(narrow_query, narrow_keys, narrow_values), 1, 2));
}

}  // namespace memplan
