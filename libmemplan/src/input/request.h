#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"
#include "input/environment.h"
#include "input/layer.h"

namespace memplan {

class Request;
struct Tool;

inline constexpr const char* flag_source = "command line";
inline constexpr const char* command_source = "launch command";

using ScriptEnvironment = std::map<std::string, std::string>;  // the variables that its command sets

// Adds a Python script's or notebook's settings to a request. `arguments` are the words that follow it in its command.
using ScriptReader = void (*)(const std::filesystem::path& path, const std::vector<std::string>& arguments,
                              const ScriptEnvironment& variables, Request& request);

// What the user gave, in layers that remember where each value came from. Later layers override earlier ones, in any
// spelling. Copies share their layers. Every method throws InputError on bad input.
class Request {
 public:
  Request() = default;
  explicit Request(const Environment& environment) : environment_(environment) {}

  // Where the files and variables that it names are looked up, as each layer is added.
  const Environment& environment() const { return environment_; }
  void set_environment(const Environment& environment) { environment_ = environment; }

  // A file of any known kind, recognised by its content.
  void add_file(const std::filesystem::path& path);
  // The same for a file's parsed content, or for the dictionary of a config object.
  void add_document(const Value& document, const std::string& source, const std::filesystem::path& folder = {});
  // An object of settings; `source` names it in messages. Nested objects merge, and null removes a key. One that has
  // an `output_dir` is a whole TrainingArguments, in which null means "not set".
  void add_settings(const Value& settings, const std::string& source);
  // Settings meant for memplan, in its words or in those of the request's tool: an unknown key is an error.
  void add_keywords(const Value& settings, const std::string& source);
  // memplan's own `--key value` flag: an unknown key is an error, not a warning. Empty text turns a switch on.
  // Flags that spell one setting in two ways are settled as the keys of one file are.
  void add_flag(const std::string& key, const std::string& text);
  // A launch command, already split into words.
  void add_command(const std::vector<std::string>& words);

  // Only the Python package can read Python, and lends its reader to the requests that it makes.
  void set_script_reader(ScriptReader reader) { script_reader_ = reader; }
  // The script that a command runs. It is added after the command's own flags and files, since it reads them and what
  // it writes out overrides them. With no reader or no such file, a notice says so.
  void add_script(const std::filesystem::path& path, const std::vector<std::string>& arguments,
                  const ScriptEnvironment& variables = {});
  // Whether such a script has been read, and mentions this key. What it does with the key has then been followed.
  bool read_script_names(std::string_view key) const;

  // A script's job may depend on the card, which is named only later. `older` is this request as the script would leave
  // it on a card older than Ampere.
  void add_reading_before_ampere(const Request& older);
  // This request with that reading in place of its own. Nothing if it has none.
  std::optional<Request> before_ampere() const;

  // For the readers of files and commands.
  void add_layer(const Value& settings, const LayerOptions& options);
  void add_notice(Notice notice);
  // `what` is not modelled. Resolving the request then fails, with whatever else it refuses.
  void add_refusal(std::string key, const std::string& where, std::string_view what);
  // Takes a key out of every layer that has it from the same place.
  void remove(const Entry& entry);
  // A tool's file, with what its command overrides. From then on, a setting that the tool has a key for changes that
  // key, so that the tool's defaults follow.
  void add_recipe(const Tool& tool, const Value& keys, const LayerOptions& origin, const Value& overrides = {},
                  const std::string& command_source = {});

  // The settings in force as one object under memplan's names, which gives the same job. Harmless keys are left out.
  // Throws Unsupported if a layer has a refusal, which the object would lose.
  Value merged() const;
  // `changes` in the spellings that this request uses, so that they can be merged into the user's own settings.
  Value respelled(const Value& changes) const;
  // The tool's file that is in force, or null.
  const Recipe* recipe() const;
  // Whether the request's tool has this key, or another key for the same setting.
  bool is_tools_own(const std::string& key) const;
  // memplan's name for a key that the tool only spells differently; or else `key`.
  std::string name_for(const std::string& key) const;

  // A library's requirement with no upper bound. It raises a release that would be assumed.
  void add_least_release(const std::string& key, const std::string& least) {
    least_releases_.insert_or_assign(key, least);
  }
  const std::map<std::string, std::string, std::less<>>& least_releases() const { return least_releases_; }

  // The notices of all layers that have not lapsed.
  std::vector<Notice> notices() const;
  Refusals refusals() const;
  const std::vector<std::shared_ptr<const Layer>>& layers() const { return layers_; }

  // A scheduler's file is YAML, but holds its settings as the options of a command.
  void add_task_file(const std::string& source) { task_files_.push_back(source); }
  bool is_task_file(std::string_view source) const;
  // A file that is on no disk, since a notebook or script writes it.
  void add_generated_file(const std::filesystem::path& path) { generated_files_.insert(path.lexically_normal()); }
  bool is_generated(const std::filesystem::path& path) const {
    return generated_files_.contains(path.lexically_normal());
  }
  // While a scheduler's file is read. Its command must not name such a file, which could be itself.
  bool reads_task = false;

 private:
  // Returns the settings that no recipe takes.
  Value change_recipe(Value settings, const std::string& source);
  // Settings that name a `tool` are read as its file would be. Returns whether they do, and no file came first.
  bool start_named_recipe(const Value& settings, const LayerOptions& options);

  // Returns whether the flag holds against an earlier one that spells its setting another way.
  bool settle_flag(Entry flag);

  Environment environment_;
  std::vector<std::shared_ptr<const Layer>> layers_;
  std::vector<std::string> task_files_;
  std::set<std::filesystem::path> generated_files_;
  std::vector<std::shared_ptr<const std::string>> read_scripts_;
  std::vector<Entry> flags_;  // the one in force for each setting
  std::map<std::string, std::string, std::less<>> least_releases_;
  ScriptReader script_reader_ = nullptr;
};

}  // namespace memplan
