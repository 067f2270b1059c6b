#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/name_pattern.h"
#include "nn/causal_lm.h"
#include "spec/job.h"

namespace memplan {

// A module's path in the job's release of transformers, where that is not the one in our tree.
std::string name_in_release(const Module& module);

// Which modules get an adapter, and of what rank: PEFT's `check_target_module_exists`.
class LoraTargets {
 public:
  LoraTargets(const Job& job, const CausalLm& model, const Lora& lora);

  bool wants(const Module& module) const;
  bool excludes(const std::string& path) const;
  // Whether the targets are a pattern that matches this path, whatever is there.
  bool pattern_matches(const std::string& path) const { return pattern_ && pattern_->matches(path); }
  // Of the module or parameter at `path`, if `rank_pattern` has one.
  std::optional<std::int64_t> own_rank(const std::string& path) const;
  // As PEFT's error lists them.
  std::string in_words() const;

 private:
  bool is_in_chosen_layer(std::string_view path) const;

  const Stack& stack_;
  const CausalLm& model_;
  const Lora& lora_;
  const std::vector<std::string>& names_;
  bool all_linear_;
  std::optional<NamePattern> pattern_;
  std::optional<NamePattern> excluded_;
  std::vector<std::pair<NamePattern, std::int64_t>> ranks_;
  std::vector<NamePattern> layer_lists_;
};

bool has_no_lora_target(const CausalLm& model, const Lora& lora);

}  // namespace memplan
