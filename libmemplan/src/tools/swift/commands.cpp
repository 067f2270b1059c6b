// `swift`, and the scripts of swift/cli/ that it starts.
#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/text.h"
#include "tools/commands.h"
#include "tools/swift/swift.h"

namespace memplan {
namespace {

constexpr std::string_view swift_stages = "sft pt rlhf";

// The config's `ENV` yields to the shell's variables, and the shell's ranks are read with the command.
void merge_swift_variables(Command& command, Value& config) {
  Value variables = Value::Object{};
  if (const Value* given = config.find("ENV"); given != nullptr && given->get<Value::Object>() != nullptr) {
    for (const auto& [name, value] : *given->get<Value::Object>()) {
      if (is_listed(name, "NPROC_PER_NODE NNODES")) {
        command.environment.try_emplace(name, Word{plain_text(value), command.words[0].line});
      } else if (!command.environment.contains(name)) {
        variables[name] = value;
      }
    }
    config["ENV"] = variables;
  }
}

// A config, if one comes first, and then options. `command` starts at its stage or its script.
void add_swift_arguments(Command& command, std::string_view stage, Request& request) {
  Words operands;
  Options options = split_options(command.words, operands);
  // ms-swift 3 took the file by an option.
  if (const Option* named = last_option(options, "config"); named != nullptr && !named->values.empty())
    operands.insert(operands.begin() + 1, named->values[0]);
  std::erase_if(options, [](const Option& option) { return option.name == "config"; });
  Value config = Value::Object{};
  LayerOptions origin = command.origin();
  for (auto word = operands.begin() + 1; word != operands.end(); ++word) {
    if (word == operands.begin() + 1 && bears_settings(word->text)) {
      config = read_named_file(command, *word, request);
      origin = {command.path(*word).string(), command.path(*word).parent_path()};
    } else if (word->known()) {
      command.fail(*word, "expected an option, or first a YAML or JSON file, not " + quote(word->text));
    } else {
      report_unknown_options(command, *word, request);
    }
  }
  merge_swift_variables(command, config);
  Value overrides = Value::Object{};
  const int line = command.words[0].line;
  if (stage == "rlhf" && config.find("rlhf_type") == nullptr) set_override(overrides, "rlhf_type", {"dpo", line});
  if (stage == "pt" && config.find("loss_scale") == nullptr) set_override(overrides, "loss_scale", {"all", line});
  for (const auto& [name, value] : command.environment) {
    if (is_listed(name, swift_variables)) set_override(overrides["ENV"], name, value);
  }
  set_overrides(overrides, options, command, request);
  request.add_recipe(ms_swift, config, origin, overrides, command.source);
}

// cli/main.py
void read_swift_command(const Command& command, Request& request) {
  if (command.words.size() < 2 || !is_listed(command.words[1].text, swift_stages))
    command.fail(command.words[0], "expected `swift sft`, `swift pt` or `swift rlhf`");
  Command stage = command.from(1);
  add_swift_arguments(stage, command.words[1].text, request);
  if (command.launchers > 0) return;
  const bool counts_ranks = variable(stage, "NPROC_PER_NODE") != nullptr;
  if (counts_ranks || variable(stage, "NNODES") != nullptr) {
    if (!counts_ranks) stage.environment["NPROC_PER_NODE"] = {"1", command.words[0].line};
    imply(command, "launcher", "torchrun", "ms-swift starts it, given NPROC_PER_NODE or NNODES", request);
    add_ranks_of_variables(stage, request);
  } else {
    imply(command, "num_processes", "1", "without NPROC_PER_NODE, ms-swift starts one process", request);
  }
}

}  // namespace

std::span<const LauncherKind> swift_commands() {
  static constexpr std::array kinds = std::to_array<LauncherKind>({
      {.names = "swift swift.cli.main", .read = read_swift_command, .subcommand = swift_stages},
  });
  return kinds;
}

bool read_swift_script(const Command& command, Request& request) {
  std::string path = '/' + command.words[0].text;
  if (path.ends_with(".py")) path.resize(path.size() - 3);
  std::ranges::replace(path, '.', '/');
  const std::string_view folder = std::string_view(path).substr(0, path.rfind('/'));
  const std::string stage = path.substr(folder.size() + 1);
  if (folder.ends_with("swift/cli/_megatron")) {
    request.add_refusal("megatron", place(command.source, command.words[0].line), "Megatron-SWIFT");
    return true;
  }
  if (!folder.ends_with("swift/cli")) return false;
  if (!is_listed(stage, swift_stages)) command.fail(command.words[0], "`swift " + stage + "` trains nothing");
  Command script = command;
  add_swift_arguments(script, stage, request);
  return true;
}

}  // namespace memplan
