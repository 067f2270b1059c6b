// Gemma 2 and 3 are traits alone, but for how older releases mask their sliding layers.
#include "nn/blocks.h"
#include "nn/decoder.h"
#include "nn/decoder_layer.h"
#include "nn/mask.h"
#include "spec/behaviour/families.h"
#include "torch/ops.h"

namespace memplan {
namespace {

class SharedMaskDecoder : public Decoder {
 public:
  using Decoder::Decoder;

 protected:
  void add_masks(LayerInputs& inputs, const TokenBatch& batch, const Tensor& embeddings) const override {
    inputs.full.mask = inputs.sliding.mask = causal_mask(spec(), batch, embeddings, 0);
  }
};

class WindowCuttingLayer : public DecoderLayer {
 public:
  using DecoderLayer::DecoderLayer;

 protected:
  Tensor forward(const Inputs& inputs) override {
    if (!inputs.mask || inputs.mask.rank() < 4) return DecoderLayer::forward(inputs);
    const Tensor& mask = inputs.mask;
    const Tensor outside = empty_like(empty_beside(mask, mask.shape(), DType::boolean, "mask"), "mask");
    Inputs narrowed = inputs;
    narrowed.mask = empty_like(outside, mask.dtype(), "mask");
    narrowed.mask.relabel(Category::attention);
    return DecoderLayer::forward(narrowed);
  }
};

}  // namespace

Blocks gemma2_blocks() {
  Blocks blocks = llama_blocks();
  blocks.decoder = [](Module& parent, std::string name, const Architecture& a) -> Decoder& {
    const bool shared = gemma_layers_cut_their_windows(parent.process().stack());
    return (shared ? Blocks::add_decoder<SharedMaskDecoder> : Blocks::add_decoder<Decoder>)(parent, std::move(name), a);
  };
  blocks.layer = [](Module& parent, std::string name, const Architecture& a, int layer) -> Module& {
    const bool cuts = a.slides(layer) && gemma_layers_cut_their_windows(parent.process().stack());
    return (cuts ? Blocks::add<WindowCuttingLayer> : Blocks::add<DecoderLayer>)(parent, std::move(name), a, layer);
  };
  return blocks;
}

}  // namespace memplan
