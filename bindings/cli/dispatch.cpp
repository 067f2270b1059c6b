#include "commands.h"
#include "limit.h"

namespace cli {
namespace {

constexpr const Command* commands[] = {&estimate_command, &check_command,     &plan_command, &explain_command,
                                       &batch_command,    &calibrate_command, &list_command, &schema_command};

constexpr std::string_view introduction =
    R"(memplan tells you, before you launch a fine-tuning job, what each GPU and the host will hold and
whether the job will run. It needs no GPU, no PyTorch and no weights.

  memplan estimate --model Qwen/Qwen2.5-7B --gpu L4 --use_peft --load_in_4bit --per_device_train_batch_size 1
  memplan estimate accelerate_fsdp.yaml sft.yaml --node g5.12xlarge
  memplan check --gpu A40 -- accelerate launch --config_file fsdp.yaml train.py --config sft.yaml

usage: memplan COMMAND [ARGUMENT...]

)";

constexpr std::string_view job_help = R"(
giving a job:
  FILE               an accelerate config, a TRL or TrainingArguments recipe, a request, ...; each is
                     recognised by its content, and later ones override earlier ones
  --KEY VALUE        any setting, under the name it has in your files; flags override files
  --model MODEL      a hub id, a folder or a config.json (`memplan list models`); for a family that is
                     refused, the Python package's `memplan learn` makes a profile
  --row_lengths FILE the tokens in each row of your data; the Python package's `memplan lengths` counts them
  --gpu, --node      a card, or a whole machine (`memplan list gpus`, `memplan list nodes`)
  -- COMMAND         your launch command, which is read and never run
  --profiles FOLDER  your own families, models, cards and nodes; also from MEMPLAN_PATH

for a job that you do not trust:
  --confine FOLDER   it may name only regular files under FOLDER, where relative paths start, and
                     sees no variables and nothing of this machine; with `none`, no files at all
  --timeout_ms N     give up after N milliseconds, with exit status 4
)";

std::string overview() {
  std::string text(introduction);
  for (const Command* command : commands) {
    std::string name(command->name);
    name.resize(11, ' ');
    text.append("  ").append(name).append(command->summary).push_back('\n');
  }
  return text.append(job_help).append(
      "\n`memplan COMMAND --help` tells more; `memplan --version` gives the release.\n");
}

std::string help_for(const Command& command) {
  std::string text(command.help);
  if (!command.takes_job) return text;
  if (&command != &estimate_command)
    return text.append(job_help).append("\n`memplan list settings` gives every KEY.\n");
  const auto context = create<memplan_context>(memplan_context_new, R"({"environment": false})");
  const auto settings = create<memplan_result>(memplan_run, context.get(), "list", nullptr, R"({"what": "settings"})");
  return text.append(job_help) + '\n' + render(*settings, "text");
}

const Command& find_command(const std::string& name) {
  std::string names;
  for (const Command* command : commands) {
    if (command->name == name) return *command;
    names.append(names.empty() ? "" : ", ").append(command->name);
  }
  if (name == "learn") throw Failure("`learn` needs the Python package's command: pip install \".[learn]\"");
  if (name == "lengths") throw Failure("`lengths` needs the Python package's command: pip install \".[data]\"");
  throw Failure("unknown command '" + name + "'; the commands are " + names);
}

}  // namespace

int dispatch(const std::vector<std::string>& words, const memplan_request* base) {
  if (words.empty()) throw Failure("expected a command: see `memplan --help`");
  const std::string& name = words.front();
  if (name == "--version" || name == "-V") {
    print(std::string("memplan ") + memplan_version() + '\n');
    return exit_ok;
  }
  if (name == "--help" || name == "-h" || name == "help") {
    print(words.size() > 1 ? help_for(find_command(words[1])) : overview());
    return exit_ok;
  }
  const Command& command = find_command(name);
  Arguments arguments({words.begin() + 1, words.end()}, base);
  if (arguments.take_switch("--help") || arguments.take_switch("-h")) {
    print(help_for(command));
    return exit_ok;
  }
  if (command.limits_each_request) return command.run(arguments);
  int status = exit_ok;
  run_limited(arguments.take_timeout_ms(), nullptr, [&] { status = command.run(arguments); });
  return status;
}

}  // namespace cli
