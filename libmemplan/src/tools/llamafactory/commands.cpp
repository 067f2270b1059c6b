#include <algorithm>
#include <array>

#include "base/text.h"
#include "tools/commands.h"
#include "tools/llamafactory/llamafactory.h"
#include "tools/llamafactory_v1/v1.h"

namespace memplan {
namespace {

bool is_enabled(const Word& word) { return is_listed(lowercase(word.text), "1 true y"); }

bool runs_v1(const Command& command) {
  const Word* chosen = variable(command, "USE_V1");
  if (chosen != nullptr && !chosen->known()) command.fail(*chosen, "USE_V1 is unknown without running the script");
  return chosen != nullptr && is_enabled(*chosen);
}

// llamafactory/launcher.py. With several cards it runs torchrun unasked, which the job's resolution knows.
void add_llamafactory_ranks(const Command& command, Request& request) {
  const Word* forced = variable(command, "FORCE_TORCHRUN");
  if (forced != nullptr && is_enabled(*forced))
    imply(command, "launcher", "torchrun", "FORCE_TORCHRUN is set", request);
  add_ranks_of_variables(command, request);
  if (const Word* tuned = variable(command, "OPTIM_TORCH"); tuned != nullptr && !is_enabled(*tuned))
    imply(command, "pytorch_cuda_alloc_conf", "expandable_segments:False", "OPTIM_TORCH is off", request);
}

// hparams/parser.py: a file and `key=value` overrides, or options alone, after the command's first word.
void add_llamafactory_arguments(const Command& command, Request& request) {
  Words operands;
  const Options options = split_options(command.words, operands);
  const Tool& tool = runs_v1(command) ? llamafactory_v1 : llamafactory;
  Value overrides = Value::Object{};
  set_overrides(overrides, options, command, request);
  if (operands.size() == 1) {
    if (options.empty()) command.fail(command.words[0], "LLaMA-Factory is given no file and no options");
    return request.add_recipe(tool, overrides, command.origin());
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
  add_named_recipe(tool, command, operands[1], overrides, request);
}

void read_llamafactory_command(const Command& command, Request& request) {
  const Word& verb = command.words[command.words.size() > 1 ? 1 : 0];
  if (!is_listed(verb.text, "sft dpo rm")) {
    require_train(command);
  } else if (!runs_v1(command)) {
    command.fail(verb, "LLaMA-Factory has the command " + quote(verb.text) + " only with USE_V1=1");
  } else if (verb.text != "sft") {
    request.add_refusal(verb.text, place(command.source, verb.line), "the v1 trainer's " + quote(verb.text));
  }
  add_llamafactory_ranks(command, request);
  add_llamafactory_arguments(command.from(1), request);
}

// Many scripts have options like its own. One of its own imports it, or, if it is not here, has the name of one.
bool is_entry_point(const Command& command) {
  const Word& script = command.words[0];
  const bool is_here = script.known() && command.files.is_file(command.path(script));
  const std::string text =
      lowercase(is_here ? command.files.read_bytes(command.path(script), limits::yaml_bytes) : script.shown());
  const auto holds = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  if (is_here) return holds("import llamafactory") || holds("from llamafactory") || holds("from llmtuner");
  return holds("llamafactory") || holds("llama-factory") || text.ends_with("src/train.py") ||
         text.ends_with("train_bash.py");
}

}  // namespace

std::span<const LauncherKind> llamafactory_commands() {
  static constexpr std::array kinds = std::to_array<LauncherKind>({
      {.names = "llamafactory-cli lmf llamafactory.cli",
       .read = read_llamafactory_command,
       .subcommand = "train sft dpo rm"},
  });
  return kinds;
}

bool read_llamafactory_script(const Command& command, Request& request) {
  if (!is_entry_point(command)) return false;
  Words operands;
  Value keys;
  for (const Option& option : split_options(command.words, operands)) keys[option.name] = true;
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
