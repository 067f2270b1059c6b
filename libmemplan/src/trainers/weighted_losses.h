#pragma once

#include "nn/batch.h"
#include "spec/job.h"

// Losses that weigh each token's cross-entropy: DFT by the token's own probability, EAFT by the entropy of the largest
// logits, and ASFT as DFT does, with a divergence from a reference besides. Each library writes them its own way.
namespace memplan {

// DFT or EAFT. Trainer keeps the labels from the model, and hands its logits to the loss.
Tensor weighted_loss(const Training& training, const Tensor& logits, const TokenBatch& batch);
// ASFT.
Tensor anchored_loss(const Tensor& logits, const Tensor& reference_logits, const TokenBatch& batch);

}  // namespace memplan
