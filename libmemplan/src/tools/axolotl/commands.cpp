#include <algorithm>
#include <array>
#include <iterator>

#include "base/text.h"
#include "tools/axolotl/axolotl.h"
#include "tools/commands.h"

namespace memplan {
namespace {

constexpr const char* allocator_variable = "PYTORCH_CUDA_ALLOC_CONF";

// `axolotl.cli.train`, as a launcher starts it.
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
      request.add_refusal("--" + option.name, place(command.source, option.line), "--" + option.name);
    } else if (option.name == "launcher" && !option.values.empty()) {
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

}  // namespace

std::span<const LauncherKind> axolotl_commands() {
  static constexpr std::array kinds = std::to_array<LauncherKind>({
      {"axolotl axolotl.cli.main", read_axolotl_command, set_by_accelerate, "train"},
      {.names = "axolotl.cli.train", .read = read_axolotl_module, .starts_ranks = false},
  });
  return kinds;
}

}  // namespace memplan
