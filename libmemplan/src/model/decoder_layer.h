#pragma once

#include "model/module.h"

namespace memplan {

class DecoderLayer : public Module {
 public:
  DecoderLayer(Module& parent, int index, const Architecture& architecture);

 protected:
  Tensor forward(const Inputs& inputs) override;

 private:
  Module& attention_;
  Module& mlp_;
  Module& input_norm_;
  Module& post_attention_norm_;
};

}  // namespace memplan
