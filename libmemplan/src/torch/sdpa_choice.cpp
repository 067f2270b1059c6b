#include <algorithm>

#include "spec/behaviour/attention.h"
#include "torch/process.h"
#include "torch/sdpa_kernels.h"

// The rules are those of ATen/native/transformers/cuda/sdp_utils.cpp.

namespace memplan {
namespace {

bool has_equal_heads(const SdpaCall& call) { return call.query.size(1) == call.key.size(1); }

bool can_use_cudnn(const SdpaCall& call, const Card& card) {
  const std::int64_t key_size = call.key.size(-1);
  const std::int64_t value_size = call.value.size(-1);
  const bool latent_attention = key_size == 192 && value_size == 128;
  const std::int64_t widest = card.compute_capability == 90 ? 256 : 128;
  return is_half(call.query.dtype()) && (has_equal_heads(call) || call.enable_gqa) && key_size % 8 == 0 &&
         value_size % 8 == 0 && (latent_attention || std::max(key_size, value_size) <= widest);
}

bool can_use_flash(const SdpaCall& call, const Card& card, const Stack& stack) {
  const std::int64_t size = call.query.size(-1);
  const int capability = card.compute_capability;
  if (call.mask || !is_half(call.query.dtype()) || size != call.value.size(-1) || size > 256) return false;
  if (!has_equal_heads(call) && !call.enable_gqa) return false;
  if (card.rocm) return rocm_has_sdpa_flash(stack);
  // These cards lack the shared memory for the backward pass of wide heads.
  const bool short_of_memory =
      call.query.requires_grad() && capability != 80 && capability / 10 != 9 && capability / 10 != 10;
  if (sdpa_flash_is_first_generation(stack)) {
    const bool runs = capability >= (call.query.dtype() == DType::float16 ? 75 : 80);
    return runs && size % 8 == 0 && size <= (short_of_memory ? 64 : 128);
  }
  if (capability < 80) return false;
  if (!short_of_memory || size <= 192) return true;
  return size > 224 && call.dropout == 0 && sdpa_flash_trains_widest_heads_on_small_cards(stack);
}

bool can_use_efficient(const SdpaCall& call, const Card& card, const Stack& stack) {
  const bool shares_heads = call.enable_gqa && !card.rocm && sdpa_efficient_shares_heads(stack);
  if (!(has_equal_heads(call) || shares_heads) || (call.mask && !sdpa_efficient_takes_masks(stack))) return false;
  const DType dtype = call.query.dtype();
  const std::int64_t key_size = call.key.size(-1);
  const std::int64_t value_size = call.value.size(-1);
  if (card.rocm) return rocm_has_sdpa_efficient(stack) && key_size == value_size && key_size <= 256;
  if (dtype == DType::bfloat16 && card.compute_capability < 80) return false;
  const bool tensor_cores = card.compute_capability >= (is_half(dtype) ? 70 : 80);
  const std::int64_t alignment = tensor_cores ? 16 / size_of(dtype) : 1;
  return key_size % alignment == 0 && value_size % alignment == 0;
}

// In training, the first flash kernel gave way for short rows with many heads.
bool prefers_efficient(const Tensor& query, const Stack& stack) {
  return sdpa_flash_is_first_generation(stack) && 6 * query.size(0) * query.size(1) > query.size(2);
}

}  // namespace

SdpaKernel choose_sdpa_kernel(const SdpaCall& call) {
  const Runtime& runtime = call.query.process().runtime();
  const Card& card = runtime.card;
  const bool cudnn_first = sdpa_prefers_cudnn(runtime.stack, card) && !runtime.cudnn_attention_deprioritized;
  if (cudnn_first && can_use_cudnn(call, card)) return SdpaKernel::cudnn;
  const bool efficient = can_use_efficient(call, card, runtime.stack);
  if (efficient && prefers_efficient(call.query, runtime.stack)) return SdpaKernel::efficient;
  if (can_use_flash(call, card, runtime.stack)) return SdpaKernel::flash;
  return efficient ? SdpaKernel::efficient : SdpaKernel::math;
}

}  // namespace memplan
