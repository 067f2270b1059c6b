#include "nn/blocks.h"

#include "nn/attention.h"
#include "nn/decoder.h"
#include "nn/decoder_layer.h"
#include "nn/mlp.h"

namespace memplan {

Blocks llama_blocks() {
  return {Blocks::add_decoder<Decoder>, Blocks::add<DecoderLayer>, Blocks::add<SelfAttention>, Blocks::add<GatedMlp>};
}

}  // namespace memplan
