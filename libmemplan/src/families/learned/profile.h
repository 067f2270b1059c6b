#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/fields.h"
#include "base/version.h"
#include "families/learned/expression.h"

// A family as `memplan learn` traced it. docs/contributing/learned-families.md has the format.
namespace memplan::learned {

struct Operation;

inline constexpr int no_tensor = -1;

// One op, on the numbered tensors of a call.
struct Step {
  const Operation* operation = nullptr;
  std::vector<int> results;
  std::vector<int> inputs;
  std::vector<Expression> arguments;
};

struct Program {
  std::vector<Step> steps;
  std::size_t tensors = 0;

  bool has(std::string_view op) const;
};

using NamedTensors = std::vector<std::pair<std::string, int>>;

// What a module does when it is called in one way.
struct Case {
  std::string takes;   // the names of its arguments, of which the tensors get the first numbers
  NamedTensors reads;  // or the variables that it reads, in a turn over the layers
  Expression when;
  std::vector<std::pair<std::size_t, Expression>> checks;  // conditions on its tensors, each due before a step
  std::size_t program = 0;
  NamedTensors gives;
};

struct Weight {
  std::string name;
  std::vector<Expression> sizes;  // a buffer's dtype comes before them
  bool in_fp32 = false;
};

enum class Kind : std::uint8_t { other, linear, embedding, norm, experts };

// What a module is, on some condition.
struct Form {
  Expression when;
  std::string class_name;
  Kind kind = Kind::other;
  std::vector<Weight> parameters;
  std::vector<Weight> buffers;
  bool transposed = false;          // experts whose matrices are [in, out]
  std::optional<Expression> count;  // of a list's items, whose pattern ends in `*`
  std::vector<std::string> children;
};

// The modules whose paths differ only by their places in lists.
struct Pattern {
  std::string path;
  std::vector<Form> forms;
  std::vector<Case> cases;
  std::string router_result;  // which of its results the balancing loss reads, if any

  std::string below(std::string_view name) const { return (path.empty() ? "" : path + '.') + std::string(name); }
};

// How the config class gets a field from the keys of a config.json.
struct FieldRule {
  std::optional<Expression> count;  // if it has an item for each layer
  Expression value;
};

struct Profile {
  std::string file;
  std::string name;
  Version transformers;

  std::string layer_class;
  std::vector<std::string> other_layer_classes;
  std::vector<std::string> lora_targets;
  std::vector<std::string> lora_rejects;
  bool flash = false;
  bool checkpointing = false;
  bool tensor_parallel_plan = false;
  bool auto_class_drops_towers = false;

  // Paths of modules.
  std::string decoder;
  std::string embedding;
  std::string layers;
  std::string final_norm;
  std::string head;
  std::vector<std::string> towers;
  std::string decoder_takes;

  std::vector<std::string> fp32_always;  // patterns of parameters
  std::vector<std::string> fp32_under_fp16;
  std::vector<std::string> experts_stored_as;
  bool peft_knows_old_names = false;
  Expression tied;
  std::vector<std::pair<std::string, std::string>> ties;  // a parameter, and the one that it is
  std::map<std::string, Expression, std::less<>> numbers;

  std::vector<std::pair<std::string, std::string>> parts;  // the model_type of each config within
  std::vector<Expression> requirements;
  std::vector<std::string> keys;    // what the rules read
  std::vector<Value> defaults;      // for each key
  std::vector<std::string> fields;  // what all else reads
  std::vector<FieldRule> rules;     // for each field

  std::vector<Program> programs;
  std::map<std::string, Pattern, std::less<>> patterns;

  // Throws InputError if there is none.
  const Pattern& pattern(std::string_view path) const;
};

// Throws InputError, naming file, line and key.
std::shared_ptr<const Profile> read_profile(const Fields& fields);

}  // namespace memplan::learned
