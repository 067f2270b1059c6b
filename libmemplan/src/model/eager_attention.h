#pragma once

#include "model/attention_backends.h"

namespace memplan {

Tensor eager_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Inputs& inputs,
                       const AttentionOptions& options);

}  // namespace memplan
