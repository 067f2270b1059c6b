#pragma once

#include <cstdint>
#include <string_view>

#include "families/reading/config_reader.h"
#include "spec/architecture.h"
#include "spec/mixture.h"

namespace memplan {

// The key and the fallback of each number that all mixtures have.
struct MixtureKeys {
  struct Key {
    std::string_view name;
    std::int64_t fallback;
  };
  Key experts;
  Key active;
  Key width;
};

// With every layer sparse.
MixtureOfExperts read_mixture(const ConfigReader& config, const Architecture& model, MixtureKind kind,
                              const MixtureKeys& keys);
// Also `decoder_sparse_step`, `mlp_only_layers` and `norm_topk_prob`.
MixtureOfExperts read_qwen_mixture(const ConfigReader& config, const Architecture& model, const MixtureKeys& keys,
                                   bool normalizes);
void set_mixture(Architecture& model, MixtureOfExperts mixture);

}  // namespace memplan
