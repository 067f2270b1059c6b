#pragma once

#include "nn/linear.h"
#include "spec/job.h"

namespace memplan {

// PEFT's lora.Embedding
void adapt_embedding(Embedding& table, const Lora& lora, std::int64_t rank);

}  // namespace memplan
