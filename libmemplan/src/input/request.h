#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/value.h"
#include "input/layer.h"

namespace memplan {

// What the user gave, in layers that remember where each value came from. Later layers override earlier ones, in any
// spelling. Copies share their layers. Every method throws InputError on bad input.
class Request {
 public:
  // A file of any known kind, recognised by its content.
  void add_file(const std::filesystem::path& path);
  // The same for a file's parsed content, or for the dictionary of a config object.
  void add_document(const Value& document, const std::string& source, const std::filesystem::path& folder = {});
  // An object of settings; `source` names it in messages. Nested objects merge, and null removes a key. One that has
  // an `output_dir` is a whole TrainingArguments, in which null means "not set".
  void add_settings(const Value& settings, const std::string& source);
  // memplan's own `--key value` flag: an unknown key is an error, not a warning. Empty text turns a switch on.
  void add_flag(const std::string& key, const std::string& text);
  // A launch command, already split into words.
  void add_command(const std::vector<std::string>& words);

  // For the readers of files and commands.
  void add_layer(const Value& settings, const LayerOptions& options);
  void add_notice(Notice notice);

  // The settings in force as one object under memplan's names, which gives the same job. Harmless keys are left out.
  Value merged() const;
  // `changes` in the spellings that this request uses, so that they can be merged into the user's own settings.
  Value respelled(const Value& changes) const;

  const std::vector<std::shared_ptr<const Layer>>& layers() const { return layers_; }

 private:
  std::vector<std::shared_ptr<const Layer>> layers_;
};

}  // namespace memplan
