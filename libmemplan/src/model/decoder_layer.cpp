#include "model/decoder_layer.h"

#include "model/attention.h"
#include "model/mlp.h"
#include "model/norm.h"
#include "tensor/ops.h"

namespace memplan {

DecoderLayer::DecoderLayer(Module& parent, int index, const Architecture& architecture)
    : Module(parent, std::to_string(index), architecture.layer_class, ModuleKind::layer),
      attention_(add_child<SelfAttention>("self_attn", architecture)),
      mlp_(add_child<GatedMlp>("mlp", architecture)),
      input_norm_(add_child<RmsNorm>("input_layernorm", architecture.hidden_size)),
      post_attention_norm_(add_child<RmsNorm>("post_attention_layernorm", architecture.hidden_size)) {}

Tensor DecoderLayer::forward(const Inputs& inputs) {
  Tensor attention_weights;
  Inputs normed = inputs.with(input_norm_(inputs.hidden));
  normed.attention_weights = &attention_weights;
  Tensor hidden = attention_(normed);
  normed = {};
  const Tensor residual = add(inputs.hidden, hidden, "residual");
  hidden = {};
  hidden = mlp_(post_attention_norm_(residual));
  return add(residual, hidden, "output");
}

}  // namespace memplan
