#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace memplan {

enum class LoraInit : std::uint8_t { plain, pissa, fast_pissa, loftq, olora };

struct RankOverride {
  std::string pattern;  // matches the end of a path, in whole names
  std::int64_t rank = 0;
};

// Some rows of an embedding or of the head, which are trained apart from the rest.
struct TrainedTokens {
  std::string module;  // empty: the input embedding
  std::int64_t count = 0;
};

struct Lora {
  std::int64_t rank = 8;
  double dropout = 0;
  bool has_dropout_module = false;  // it was asked for, though a trainer may have zeroed it since
  bool all_linear = false;
  // Module name suffixes. With none, no pattern, and not all_linear: PEFT's default for the family.
  std::vector<std::string> targets;
  std::string target_pattern;  // in their place, a regular expression for whole paths
  std::vector<std::string> excluded;
  std::string excluded_pattern;
  std::vector<std::int64_t> layers;      // `layers_to_transform`; empty: all
  std::vector<std::string> layer_lists;  // `layers_pattern`
  std::vector<RankOverride> ranks;       // the first that matches counts
  std::vector<std::string> target_parameters;
  std::vector<std::string> modules_to_save;
  std::vector<TrainedTokens> tokens;
  // Not empty: a tool then trains just the parameters that these match, under the names that PEFT gives them.
  std::vector<std::string> unfrozen;
  LoraInit init = LoraInit::plain;
  std::int64_t init_rounds = 0;  // of fast PiSSA and LoftQ
  bool dora = false;
  bool autocast_adapter_dtype = true;
  bool spares_towers = false;
  bool applied_by_script = false;  // get_peft_model ran before the trainer was built
};

// Whether two layers may get unlike adapters.
bool may_differ_by_layer(const Lora& lora);
// Whether the targets reach the module at `path`, exclusions aside. `all-linear` and PEFT's defaults are not looked at.
bool targets_path(const Lora& lora, const std::string& path);

}  // namespace memplan
