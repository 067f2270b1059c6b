#pragma once

#include <string>
#include <vector>

#include "nn/batch.h"
#include "nn/linear.h"

namespace memplan {

// What a model returns. Each may be `None`.
struct Outputs {
  Tensor loss;
  Tensor logits;
  Tensor hidden;  // the final norm's output
  std::vector<Tensor> cache;
  std::vector<Tensor> router_logits;  // of each sparse layer, if the job has a loss on them
  Tensor router_loss;
  std::vector<Tensor> hidden_states;  // if they are asked for
  std::vector<Tensor> of_images;      // what a wrapper returns of its tower
};

// The language model without its head: embedding, layers and final norm.
class Decoder : public Module {
 public:
  Decoder(Module& parent, std::string name, const Architecture& architecture);

  // Fills in `hidden`, and `cache` if it is wanted.
  virtual void decode(const TokenBatch& batch, bool use_cache, Outputs& outputs);

  Embedding& embedding() const { return *embedding_; }
  const std::vector<Module*>& layers() const { return layers_; }
  Module& final_norm() const { return *final_norm_; }

 protected:
  // For a family that adds the parts itself, in its own order.
  struct WithoutParts {};
  Decoder(Module& parent, std::string name, const Architecture& architecture, WithoutParts /*tag*/);
  void add_embedding(std::int64_t width);
  void add_layers();
  // For a family that has built all its modules itself.
  void adopt(Embedding& embedding, const Module& list_of_layers, Module& final_norm);
  void add_final_norm(bool present = true);  // if not, an empty module stands in its place

  // What a layer with full attention, or a sliding one, is called with beside the hidden states.
  struct LayerInputs {
    Inputs full;
    Inputs sliding;
  };
  virtual void add_masks(LayerInputs& inputs, const TokenBatch& batch, const Tensor& embeddings) const;
  virtual void add_positions(LayerInputs& inputs, const TokenBatch& batch, const Tensor& embeddings) const;
  // Reads a learned table, which has no row for a position past its end.
  Tensor look_up_positions(Embedding& table, const TokenBatch& batch, const Tensor& position_ids) const;
  // `cache` may be null.
  Tensor run_layers(const TokenBatch& batch, const LayerInputs& inputs, Tensor hidden, std::vector<Tensor>* cache);

  const Architecture& architecture() const { return architecture_; }

 private:
  const Architecture& architecture_;
  Embedding* embedding_ = nullptr;
  std::vector<Module*> layers_;
  Module* final_norm_ = nullptr;
};

}  // namespace memplan
