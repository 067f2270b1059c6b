#include "tools/commands.h"

#include <algorithm>
#include <iterator>

#include "base/errors.h"
#include "base/text.h"
#include "input/launch/launchers.h"
#include "input/recipes/tool.h"
#include "input/request.h"

namespace memplan {
namespace {

constexpr const char* allocator_variable = "PYTORCH_CUDA_ALLOC_CONF";

void require_train(const Command& command) {
  if (command.words.size() < 2 || command.words[1].text != "train")
    command.fail(command.words[0], "expected `" + program_name(command.words[0]) + " train`");
}

void set_override(Value& overrides, const std::string& key, const Word& word) {
  overrides[key] = word.text == "null" || word.text == "None" ? Value{} : Value(word.shown());
  overrides[key].set_line(word.line);
}

// `--key value`, `--key` and `--no-key`
void set_overrides(Value& overrides, const Options& options, const Command& command, Request& request) {
  for (const Option& option : options) {
    const bool negated = option.values.empty() && option.name.starts_with("no_");
    Word value = option.values.empty() ? Word{negated ? "false" : "true", option.line} : option.values[0];
    for (std::size_t i = 1; i < option.values.size(); ++i) {
      if (option.values[i].known()) {
        value.text += ',' + option.values[i].text;
      } else {
        report_unknown_options(command, option.values[i], request);
      }
    }
    set_override(overrides, option.name.substr(negated ? 3 : 0), value);
  }
}

void add_named_recipe(const Tool& tool, const Command& command, const Word& name, const Value& overrides,
                      Request& request) {
  const Value keys = read_named_file(command, name, request);
  const std::filesystem::path path = command.path(name);
  request.add_recipe(tool, keys, {path.string(), path.parent_path()}, overrides, command.source);
}

void imply(const Command& command, const char* key, const char* value, const char* why, Request& request) {
  LayerOptions origin = command.origin();
  origin.implied_by = why;
  request.add_layer(Value::Object{{key, value}}, origin);
}

const Word* variable(const Command& command, std::string_view name) {
  const auto found = command.environment.find(name);
  return found != command.environment.end() ? &found->second : nullptr;
}

bool is_enabled(const Word& word) { return is_listed(lowercase(word.text), "1 true y"); }

// llamafactory/launcher.py. With several cards it runs torchrun unasked, which the job's resolution knows.
void add_llamafactory_ranks(const Command& command, Request& request) {
  const Word* forced = variable(command, "FORCE_TORCHRUN");
  const Word* nodes = variable(command, "NNODES");
  const Word* ranks = variable(command, "NPROC_PER_NODE");
  if (forced != nullptr && is_enabled(*forced))
    imply(command, "launcher", "torchrun", "FORCE_TORCHRUN is set", request);
  CommandLayer layer(command, request);
  if (nodes != nullptr) layer.set("num_machines", *nodes);
  if (ranks != nullptr && !counts_cards(*ranks)) {
    const std::int64_t machines = nodes != nullptr ? whole_number(*nodes).value_or(0) : 1;
    const std::int64_t each = whole_number(*ranks).value_or(0);
    if (std::min(machines, each) >= 1 && std::max(machines, each) <= limits::ranks) {
      layer.set("num_processes", machines * each, ranks->line);
    } else {
      layer.set("num_processes", *ranks);
    }
  }
  layer.add(command.origin());
  if (const Word* tuned = variable(command, "OPTIM_TORCH"); tuned != nullptr && !is_enabled(*tuned))
    imply(command, "pytorch_cuda_alloc_conf", "expandable_segments:False", "OPTIM_TORCH is off", request);
}

// hparams/parser.py: a file and `key=value` overrides, or options alone, after the command's first word.
void add_llamafactory_arguments(const Command& command, Request& request) {
  Words operands;
  const Options options = split_options(command.words, operands);
  Value overrides = Value::Object{};
  set_overrides(overrides, options, command, request);
  if (operands.size() == 1) {
    if (options.empty()) command.fail(command.words[0], "LLaMA-Factory is given no file and no options");
    return request.add_recipe(llamafactory, overrides, command.origin());
  }
  for (auto word = operands.begin() + 2; word != operands.end(); ++word) {
    const std::size_t equals = word->text.find('=');
    if (!word->known() && (equals == std::string::npos || word->text.find('\0') < equals)) {
      report_unknown_options(command, *word, request);
    } else if (equals == std::string::npos) {
      command.fail(*word, "expected key=value, not " + quote(word->text));
    } else {
      set_override(overrides, word->text.substr(0, equals), {word->text.substr(equals + 1), word->line});
    }
  }
  add_named_recipe(llamafactory, command, operands[1], overrides, request);
}

}  // namespace

void read_axolotl_module(const Command& command, Request& request) {
  Words operands;
  const Options options = split_options(command.words, operands);
  if (operands.size() < 2) command.fail(command.words[0], "Axolotl is given no file to read, before its options");
  Value overrides;
  set_overrides(overrides, options, command, request);
  add_named_recipe(axolotl, command, operands[1], overrides, request);
  if (variable(command, allocator_variable) == nullptr) {
    imply(command, "pytorch_cuda_alloc_conf", "expandable_segments:False", "only the `axolotl` command sets it",
          request);
  }
}

// It runs `axolotl.cli.train` under a launcher, which gets the words after `--`.
void read_axolotl_command(const Command& command, Request& request) {
  require_train(command);
  const int line = command.words[0].line;
  const auto dashes = std::ranges::find(command.words, "--", &Word::text);
  Words operands;
  Options options = split_options(Words(command.words.begin() + 2, dashes), operands);
  for (Option& option : options) {  // the file may stand after an option
    const auto is_file = [](const Word& word) { return word.text.ends_with(".yml") || word.text.ends_with(".yaml"); };
    if (!operands.empty() || option.values.empty() || !is_file(option.values.back())) continue;
    operands.push_back(option.values.back());
    option.values.pop_back();
  }
  if (operands.empty()) command.fail(command.words[0], "`axolotl train` is given no file to read");

  std::string launcher = "accelerate";
  Words for_launcher(dashes == command.words.end() ? dashes : dashes + 1, command.words.end());
  Words for_module{{"-m", line}, {"axolotl.cli.train", line}, operands[0]};
  for (const Option& option : options) {
    if (is_listed(option.name, "sweep cloud")) {
      throw Unsupported(place(command.source, option.line) + ": --" + option.name + " is not modelled");
    }
    if (option.name == "launcher" && !option.values.empty()) {
      launcher = option.values[0].shown();
    } else if (option.name == "no_accelerate") {
      launcher = "python";
    } else if (!is_listed(option.name, "accelerate main_process_port")) {
      Words& words = option.name == "num_processes" ? for_launcher : for_module;
      words.push_back({"--" + option.name, option.line});
      words.insert(words.end(), option.values.begin(), option.values.end());
    }
  }
  if (!is_listed(launcher, "accelerate torchrun python"))
    command.fail(command.words[0], "--launcher is accelerate, torchrun or python, not " + quote(launcher));

  Command started = command;
  started.environment.try_emplace(allocator_variable);  // to a value that depends on the version of torch
  started.words = {{launcher, line}};
  if (launcher == "accelerate") started.words.push_back({"launch", line});
  if (launcher != "python") std::ranges::copy(for_launcher, std::back_inserter(started.words));
  std::ranges::copy(for_module, std::back_inserter(started.words));
  (launcher == "accelerate" ? read_accelerate_command
   : launcher == "torchrun" ? read_torchrun
                            : read_python)(started, request);
}

void read_llamafactory_command(const Command& command, Request& request) {
  require_train(command);
  if (const Word* next = variable(command, "USE_V1"); next != nullptr && is_enabled(*next))
    throw Unsupported(place(command.source, next->line) + ": USE_V1: LLaMA-Factory's v1 trainer is not modelled");
  add_llamafactory_ranks(command, request);
  add_llamafactory_arguments(command.from(1), request);
}

bool read_llamafactory_script(const Command& command, Request& request) {
  Words operands;
  Value keys;
  for (const Option& option : split_options(command.words, operands)) keys[option.name] = true;
  // Other scripts have a --cutoff_len too, beside a --base_model.
  bool recognised = keys.find("model_name_or_path") != nullptr && is_llamafactory(keys);
  if (operands.size() > 1) {
    Request unused(request.environment());
    const std::string& file = operands[1].text;
    const bool is_document = file.ends_with(".yaml") || file.ends_with(".yml") || file.ends_with(".json");
    recognised = is_document && is_llamafactory(read_named_file(command, operands[1], unused));
  }
  if (recognised) add_llamafactory_arguments(command, request);
  return recognised;
}

}  // namespace memplan
