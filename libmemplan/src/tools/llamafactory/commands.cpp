#include <algorithm>
#include <array>

#include "base/text.h"
#include "tools/commands.h"
#include "tools/llamafactory/llamafactory.h"

namespace memplan {
namespace {

bool is_enabled(const Word& word) { return is_listed(lowercase(word.text), "1 true y"); }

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

void read_llamafactory_command(const Command& command, Request& request) {
  require_train(command);
  if (const Word* next = variable(command, "USE_V1"); next != nullptr && is_enabled(*next))
    request.add_refusal("USE_V1", place(command.source, next->line) + ": USE_V1", "LLaMA-Factory's v1 trainer");
  add_llamafactory_ranks(command, request);
  add_llamafactory_arguments(command.from(1), request);
}

}  // namespace

std::span<const LauncherKind> llamafactory_commands() {
  static constexpr std::array kinds = std::to_array<LauncherKind>({
      {.names = "llamafactory-cli lmf llamafactory.cli", .read = read_llamafactory_command, .subcommand = "train"},
  });
  return kinds;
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
