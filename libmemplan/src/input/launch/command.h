#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"
#include "input/layer.h"

namespace memplan {

class Request;

// A word of a command, after the shell's expansions. Parts of it may be unknown without running something.
struct Word {
  std::string text;
  int line = 0;

  bool known() const { return text.find('\0') == std::string::npos; }
  // Whether the whole word is one variable that nothing sets.
  bool unset() const;
  // With its unknown parts as they were written.
  std::string shown() const;
};
using Words = std::vector<Word>;

// An unknown part of a word's text. It lies between NULs, which no file or argument holds, and has no blanks, so it
// survives being stored in a variable, split and read again.
enum class Doubt : char { unset = 'u', computed = 'c' };
std::string unknown_part(Doubt doubt, std::string_view written);

using NamedWords = std::map<std::string, Word, std::less<>>;

struct Command {
  Words words;  // the program first
  std::string source;
  std::filesystem::path folder;       // of the script that holds it
  bool changed_folder = false;        // `folder` is where the script went, so it comes before the working directory
  std::optional<Word> missed_folder;  // it went to one that is unknown or not here
  Environment files;                  // where the paths that it names are looked up
  NamedWords environment;             // the variables that the script sets for it
  NamedWords allocation;              // Slurm's options, by their long names
  NamedWords job_allocation;          // those of the job, if this is one of its steps
  std::vector<NamedWords> job_parts;  // the allocations of a heterogeneous job, or none
  bool under_srun = false;
  bool runs_elsewhere = false;  // in a container or a cloud, so memplan's own variables are not its
  bool of_trl = false;          // it is one of TRL's own scripts
  int launchers = 0;            // how many launchers led to this command

  // The same command from word `first` on.
  Command from(std::size_t first) const;
  LayerOptions origin(Reader reader = Reader::any) const;
  // The same, for what it asks of a scheduler.
  LayerOptions asking() const;
  // `cd`
  void change_folder(const Word& name);
  // A path that it names. Throws InputError if that is unknown.
  std::filesystem::path path(const Word& name) const;
  [[noreturn]] void fail(const Word& at, const std::string& what) const;
};

// `--name value`, with underscores for the dashes in its name.
struct Option {
  std::string name;
  Words values;
  int line = 0;
};
using Options = std::vector<Option>;

bool is_option(const Word& word);
const Option* last_option(const Options& options, std::string_view names);
std::optional<std::int64_t> whole_number(const Word& word);

// Reads the options from word `next` up to the first operand. Each takes one value, except the `switches`.
Options take_options(const Command& command, std::size_t& next, std::string_view switches);
// Reads options that take every word up to the next option, as a script's do. The words before them are `operands`.
Options split_options(const Words& words, Words& operands);

// Collects one layer of settings from a command's words.
class CommandLayer {
 public:
  CommandLayer(const Command& command, Request& request) : command_(command), request_(request) {}

  void set(const std::string& key, Value value, int line);
  // A word that is unknown is reported, if its key can change memory.
  void set(const std::string& key, const Word& word);
  void set_unknown(const std::string& key, const Word& word);
  // Adds the layer to the request.
  void add(const LayerOptions& options);

 private:
  const Command& command_;
  Request& request_;
  Value settings_ = Value::Object{};
  std::vector<Notice> notices_;
};

// Whether it is named like a config or a script.
bool bears_settings(std::string_view file);
// Reads `NAME=value`. False for any other word.
bool take_variable(const Word& word, NamedWords& environment);

// An unknown word where an option could stand. A variable that nothing sets gets a warning; else it throws.
void report_unknown_options(const Command& command, const Word& word, Request& request);
// The JSON or YAML object in a file that the command names.
Value read_named_file(const Command& command, const Word& name, Request& request);

}  // namespace memplan
