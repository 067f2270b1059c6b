#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace memplan {

// Whose router and block it is. Each scores, normalizes and adds up in its own way.
enum class MixtureKind : std::uint8_t { mixtral, qwen, gpt_oss, deepseek_v2, deepseek_v3, gemma4, llama4 };

// What the experts' layers were called when each was a module. Checkpoints and LoRA targets still use these names.
struct ExpertNames {
  std::string_view gate = "gate_proj";
  std::string_view up = "up_proj";
  std::string_view down = "down_proj";
};

struct MixtureOfExperts {
  MixtureKind kind = MixtureKind::qwen;
  std::int64_t experts = 0;
  std::int64_t active = 0;        // for each token
  std::int64_t width = 0;         // of an expert
  std::int64_t shared_width = 0;  // of the MLP that sees every token; 0: none
  std::vector<bool> sparse_layers{};
  ExpertNames names{};

  bool normalizes = false;  // the chosen experts' weights sum to one
  bool limits_groups = false;
  bool jitters = false;
  bool has_router_loss = true;
  bool weighs_router_loss = true;     // router_aux_loss_coef
  bool asks_for_router_loss = false;  // output_router_logits
  bool once_modules = true;           // a module for each expert before transformers 5, and so in checkpoints
  bool peft_knows_old_names = true;

  bool is_sparse(int layer) const { return sparse_layers[static_cast<std::size_t>(layer)]; }
};

}  // namespace memplan
