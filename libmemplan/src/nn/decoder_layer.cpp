#include "nn/decoder_layer.h"

#include "nn/blocks.h"
#include "nn/norm.h"
#include "torch/ops.h"

namespace memplan {

DecoderLayer::DecoderLayer(Module& parent, std::string name, const Architecture& a, int layer)
    : Module(parent, std::move(name), a.layer_class, ModuleKind::layer),
      architecture_(a),
      attention_(a.blocks().attention(*this, "self_attn", a, layer)),
      mlp_(a.blocks().mlp(*this, "mlp", a, layer)) {
  if (a.norm_placement != NormPlacement::after) attention_norms_.before = &add_child<Norm>("input_layernorm", a);
  Module* between = &add_child<Norm>("post_attention_layernorm", a);
  if (a.norm_placement == NormPlacement::before) {
    mlp_norms_.before = between;
    return;
  }
  attention_norms_.after = between;
  if (a.norm_placement == NormPlacement::around) mlp_norms_.before = &add_child<Norm>("pre_feedforward_layernorm", a);
  mlp_norms_.after = &add_child<Norm>("post_feedforward_layernorm", a);
}

Tensor DecoderLayer::join(const Tensor& residual, Tensor branch, const Norms& norms, const char* what) const {
  if (norms.after != nullptr) branch = (*norms.after)(branch);
  Tensor added = architecture_.scales_branches ? scale(branch) : dropout(branch, architecture_.residual_dropout);
  Tensor sum = add(residual, added, what);
  added = {};
  branch = {};
  return sum;
}

Tensor DecoderLayer::forward(const Inputs& inputs) {
  Tensor attention_weights;
  Module* before = attention_norms_.before;
  Inputs branch = inputs.with(before != nullptr ? (*before)(inputs.hidden) : inputs.hidden);
  branch.attention_weights = &attention_weights;
  branch.hidden = attention_(branch);
  const Tensor residual = join(inputs.hidden, std::move(branch.hidden), attention_norms_, "residual");
  branch.hidden = mlp_norms_.before != nullptr ? (*mlp_norms_.before)(residual) : residual;
  branch.hidden = mlp_(branch);
  return join(residual, std::move(branch.hidden), mlp_norms_, "output");
}

}  // namespace memplan
