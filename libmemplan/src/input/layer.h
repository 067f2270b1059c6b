#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/value.h"
#include "input/environment.h"
#include "input/refusals.h"
#include "input/setting.h"

namespace memplan {

// Who reads a value. FSDP and DeepSpeed can be set up in several places, which the real tools weigh differently.
enum class Reader : std::uint8_t {
  any,          // a flag or a change: it is meant for whoever is in charge
  environment,  // a variable in `env`
  launcher,     // accelerate's config file
  arguments,    // TrainingArguments
};

// One key as the user gave it. It is a setting, one of the other known keys, or unknown.
struct Entry {
  const Setting* setting = nullptr;
  const OtherKeys* other = nullptr;
  std::string spelling;  // its dotted path, as written
  Value value;           // in the setting's type; null removes the key
  std::string source;
  int line = 0;
  Reader reader = Reader::any;
  std::string implied_by;  // not empty: the user did not give it, and it yields to any value that was given
  bool of_script = false;  // an option of the user's own script
  bool is_asked = false;   // of a scheduler, so it describes no machine

  // "file:line: key", to begin a message with.
  std::string where() const;
};

// Something wrong with the settings that does not stop an estimate: an unknown key, a version never seen.
struct Notice {
  std::string id;
  std::string message;
  std::string supplied_by;          // not empty: it reports a missing value, and lapses if a later layer gives this key
  std::string unknown;              // not empty: what cannot be known, where no one key would supply it
  bool of_launched_script = false;  // it lapses with `script_follows_options`
};

// For two spellings of one setting that disagree.
Notice conflict_between(const Entry& kept, const Entry& dropped);

struct LayerOptions {
  std::string source;
  std::filesystem::path folder;  // where to look for a file that is named, if the working directory lacks it
  Reader reader = Reader::any;   // `any`: told from the keys
  bool null_removes = true;      // else null means "not set", as in a tool's own file
  bool unknown_is_error = false;
  std::string implied_by;  // the values are a tool's defaults or a guess, for this reason
  bool of_script = false;
  bool of_trl = false;  // one of TRL's own scripts parses them, which knows only its release's names
  bool is_asked = false;
  bool of_code = false;  // a Python script sets them. As with its options, a later layer may replace a bad value
};

struct Recipe;

// One object of settings, flattened and checked. Harmless keys are left out, but for those that are consulted.
struct Layer {
  std::vector<Entry> entries;
  std::vector<Notice> notices;
  std::shared_ptr<const Recipe> recipe;  // the tool's keys, if these were translated from them
  bool of_arguments = false;             // a trainer's recipe, or a script's options
  bool of_trl = false;
  Refusals refusals;  // of a tool or a scheduler, which no entry stands for
  // Of a script that asks which card it has: what replaces all the layers up to here, on a card older than Ampere.
  std::vector<std::shared_ptr<const Layer>> before_ampere;
};

// Reads the files that the settings name too. Throws InputError for a bad value.
Layer read_layer(const Value& settings, const LayerOptions& options, const Environment& environment);

}  // namespace memplan
