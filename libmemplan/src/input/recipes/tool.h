#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"
#include "input/layer.h"

// Tools that build a Trainer from a file of their own keys. Each is a folder of tools/ that fills in one `Tool`.
namespace memplan {

class Request;
class Translation;
struct Command;
struct LauncherKind;
struct ToolRules;

struct Spelling {
  std::string_view theirs;
  std::string_view ours;
};

struct Tool {
  std::string_view name;   // its word for the `tool` setting
  std::string_view title;  // for messages
  std::span<const Spelling> spellings;
  // Lists of keys, between spaces. A key in none is looked up among memplan's harmless, noted and refused ones.
  std::string_view shared;       // mean to it what they mean to memplan
  std::string_view interpreted;  // `translate` reads them
  std::span<const OtherKeys> others;
  std::string_view nested;  // objects whose members are kept apart, as "object.member"
  void (*translate)(Translation& translation);
  // Adds to `theirs` the keys that say `key: value`. False leaves that to the tables.
  bool (*respell)(std::string_view key, const Value& value, const Recipe& recipe, Value& theirs);
  std::span<const Spelling> deepspeed_files;  // those that it ships: the file's name, and its settings
  std::string_view deepspeed_key = "deepspeed";
  // The config that its `deepspeed` stands for, or null if that names a file. May be null.
  Value (*deepspeed_config)(const Translation& translation);

  bool minds_unknown_keys = false;  // it stops on one, unless that is short for a key of its own
  bool (*recognises)(const Value& document);
  std::span<const LauncherKind> (*commands)();
  // Reads a script of its own, known by its options or its file. False, with nothing added, for any other. May be null.
  bool (*read_script)(const Command& command, Request& request);
  const ToolRules* rules;
};

// tools/registry.cpp has the list.
std::span<const Tool* const> known_tools();

struct RecipeKey {
  std::string name;
  Value value;
  std::string source;

  std::string where() const;
};

// A tool's file with what has overridden it since, in the tool's own words.
struct Recipe {
  const Tool* tool = nullptr;
  std::string source;
  std::filesystem::path folder;
  std::vector<RecipeKey> keys;

  // Null if the key is missing or empty.
  const RecipeKey* find(std::string_view name) const;
  // Returns the names of the keys that it set.
  std::vector<std::string> merge(const Value& settings, const std::string& from);
};

// The recipe as memplan's settings, and the tool's defaults. A key that is not modelled is among its refusals.
Layer translate(Recipe recipe, const Environment& environment);

// Takes out of `settings`, given in either's words, all that the tool has keys for, and returns those keys.
Value take_in_tool_words(const Recipe& recipe, Value& settings);

}  // namespace memplan
