#include "nn/mask.h"

#include <algorithm>

#include "nn/generation_cache.h"
#include "spec/behaviour/attention.h"
#include "torch/ops.h"
#include "torch/process.h"

namespace memplan {
namespace {

Shape whole_shape(const Tensor& embeddings) { return {embeddings.size(0), 1, embeddings.size(1), embeddings.size(1)}; }

// transformers looks for several sequences in a row only if the model has no cache.
bool separates_sequences(const ModelSpec& spec, const TokenBatch& batch) {
  const Stack& stack = batch.ids.process().stack();
  if (batch.layout.sequences == 1 && !batch.layout.packed && lone_sequence_needs_no_mask(stack)) return false;
  return batch.position_ids && !batch.attention_mask && !spec.caches_in_training && position_ids_make_mask(stack);
}

bool lets_images_see_ahead(const TokenBatch& batch, std::int64_t window) {
  return batch.images_see_both_ways == BothWays::in_all_layers ||
         (batch.images_see_both_ways == BothWays::in_sliding_layers && window > 0);
}

// Each condition is one more boolean square, and-ed with those before it.
Tensor boolean_mask(const ModelSpec& spec, const TokenBatch& batch, const Tensor& embeddings, std::int64_t window) {
  const Shape whole = whole_shape(embeddings);
  const auto square = [&](const Shape& shape) { return empty_beside(embeddings, shape, DType::boolean, "mask"); };
  const bool separated = separates_sequences(spec, batch);
  Tensor mask = square(whole.with(0, 1));
  if (window > 0) {
    mask = square(mask.shape());
    mask = pointwise(mask, square(mask.shape()), "mask");
  }
  if (lets_images_see_ahead(batch, window)) mask = pointwise(square(whole), square(whole), "mask");
  if (batch.attention_mask || separated) mask = square(mask.shape());
  if (separated) mask = pointwise(mask, square(whole), "mask");
  if (batch.attention_mask) mask = square(whole);
  return expand(mask, whole);
}

// A triangle and the padding, each made additive, then merged: AttentionMaskConverter.
Tensor merged_mask(const TokenBatch& batch, const Tensor& embeddings) {
  const Shape whole = whole_shape(embeddings);
  const Tensor triangle = to(empty_beside(embeddings, whole.with(0, 1), DType::float32, "mask"), embeddings.dtype());
  if (!batch.attention_mask) return expand(triangle, whole);
  const Tensor expanded = empty_beside(embeddings, whole, embeddings.dtype(), "mask");
  const Tensor inverted = empty_like(expanded, "mask");
  return pointwise(inverted, compare(inverted), "mask");
}

// A triangle, copied for each row, with the padding written into it: _update_causal_mask.
Tensor filled_mask(const ModelSpec& spec, const TokenBatch& batch, const Tensor& embeddings) {
  const Stack& stack = embeddings.process().stack();
  const Shape whole = whole_shape(embeddings);
  const bool spans_all = spec.architecture.family.has(Quirk::mask_spans_all_positions, stack);
  const std::int64_t width = std::max(embeddings.size(1), spans_all ? spec.architecture.max_positions : 0);
  Tensor mask = empty_beside(embeddings, {spans_all ? whole[0] : 1, 1, width, width}, embeddings.dtype(), "mask");
  mask = empty_like(mask, "mask");
  if (batch.attention_mask) {
    if (!spans_all) mask = empty_beside(mask, whole, mask.dtype(), "mask");
    const Tensor padding = compare(empty_beside(mask, whole, mask.dtype(), "mask"));
    scratch(empty_like(padding, mask.dtype(), "mask"));
  }
  return expand(alias(mask, whole.with(0, mask.size(0)), mask.strides()), whole);
}

Tensor dense_mask(const ModelSpec& spec, const TokenBatch& batch, const Tensor& embeddings, std::int64_t window) {
  const Stack& stack = embeddings.process().stack();
  if (!masks_are_filled_in_place(stack)) return merged_mask(batch, embeddings);
  if (!masks_are_boolean(stack)) return filled_mask(spec, batch, embeddings);
  const Tensor mask = boolean_mask(spec, batch, embeddings, window);
  return spec.attention == Attention::eager ? empty_beside(mask, mask.shape(), embeddings.dtype(), "mask") : mask;
}

}  // namespace

Tensor causal_mask(const ModelSpec& spec, const TokenBatch& batch, const Tensor& embeddings, std::int64_t window) {
  Process& process = embeddings.process();
  const Stack& stack = process.stack();
  const auto category = categorized(process, Category::attention);
  if (spec.attention == Attention::eager) return dense_mask(spec, batch, embeddings, window);
  if (spec.attention == Attention::flex) return {};
  process.synchronize();  // it looks for a zero in the mask
  if (spec.attention != Attention::sdpa) return batch.layout.padded ? compare(batch.attention_mask) : Tensor();
  const std::int64_t past = batch.layout.earlier != nullptr ? batch.layout.earlier->past() : 0;
  const bool past_window = window > 0 && past + embeddings.size(1) >= window && sdpa_mask_honours_window(stack);
  const bool needed = batch.layout.padded || past_window || separates_sequences(spec, batch) ||
                      sdpa_always_gets_mask(stack, spec.architecture) || lets_images_see_ahead(batch, window);
  return needed ? dense_mask(spec, batch, embeddings, window) : Tensor();
}

}  // namespace memplan
