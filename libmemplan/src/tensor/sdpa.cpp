#include "tensor/sdpa.h"

#include "base/errors.h"
#include "tensor/autocast.h"
#include "tensor/autograd.h"

namespace memplan {
namespace {

// The queries' gradient in fp32, a sum for each row, and the keys' and values' gradients for every query head.
Bytes cudnn_backward_scratch(const Tensor& query, const Tensor& key, const Tensor& value) {
  const std::int64_t rows = query.numel() / query.size(-1);
  const std::int64_t groups = query.size(1) / key.size(1);
  const Bytes expanded = groups > 1 ? groups * (key.bytes() + value.bytes()) : 0;
  return (query.numel() + rows) * size_of(DType::float32) + expanded + 256;
}

Tensor cudnn_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias) {
  Op op(query, key, value);
  op.save(bias);
  op.save(key);
  op.save(query);
  op.save(value);
  const Tensor output = empty_like(alias(query, query.shape().with(-1, value.size(-1)), query.strides()), "output");
  const Tensor statistics =
      op.recording() ? empty_beside(query, query.shape().with(-1, 1), DType::float32, "logsumexp") : Tensor();
  op.save_output(statistics);
  op.save_output(output);
  return op.finish(output, [](Backward& pass) {
    pass.give(0, empty_like(pass.saved(2), "grad"));
    pass.give(1, empty_like(pass.saved(1), "grad"));
    pass.give(2, empty_like(pass.saved(3), "grad"));
    scratch(pass.grad(), cudnn_backward_scratch(pass.saved(2), pass.saved(1), pass.saved(3)), "backward_scratch");
  });
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                                    double /*dropout*/) {
  const Tensor cast_mask = autocast_low(mask);
  const Tensor v = autocast_low(value);
  const Tensor k = autocast_low(key);
  const Tensor q = autocast_low(query);
  const Card& gpu = q.process().job().hardware.card;
  if (!is_half(q.dtype()) || gpu.rocm || gpu.compute_capability != 90) {
    throw Unsupported("attn_implementation sdpa is modelled only in 16 bits on Hopper cards");
  }
  const bool boolean = mask && mask.dtype() == DType::boolean;
  const Tensor bias = boolean ? empty_beside(q, mask.shape(), q.dtype(), "mask") : cast_mask;
  return cudnn_attention(q, k, v, bias);
}

}  // namespace memplan
