#include <algorithm>

#include "nn/causal_lm.h"
#include "tools/llamafactory/llamafactory.h"

namespace memplan {

// It checkpoints only the layers that it trains. Frozen embeddings get no gradient, so it gives one to the input of
// the first layer that is checkpointed.
void checkpoint_as_llamafactory(const Job& job, CausalLm& model) {
  for (Module* module : model.modules()) module->checkpoint.input_needs_gradient = true;
  if (job.training.checkpointing == Checkpointing::none) return;
  for (Module* layer : model.layers()) {
    if (std::ranges::none_of(layer->parameters(), &Parameter::trained)) layer->checkpoint.kind = Checkpointing::none;
  }
  model.embedding().output_requires_grad = job.lora.has_value();
}

}  // namespace memplan
