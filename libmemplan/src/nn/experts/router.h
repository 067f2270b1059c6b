#pragma once

#include <vector>

#include "nn/batch.h"
#include "nn/module.h"

namespace memplan {

// Adds the module that scores the experts for each token.
Module& add_router(Module& parent, const Architecture& architecture);

// From logits of [tokens, experts], the weights of the chosen experts: [tokens, chosen].
Tensor choose_experts(const Tensor& logits, const MixtureOfExperts& mixture);

// transformers' `load_balancing_loss_func`, over the logits of every sparse layer.
Tensor load_balancing_loss(const std::vector<Tensor>& logits, const TokenBatch& batch, const MixtureOfExperts& mixture);

}  // namespace memplan
