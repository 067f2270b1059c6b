#include "input/launch/launchers.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/limits.h"
#include "base/text.h"
#include "input/launch/card_types.h"
#include "input/launch/slurm.h"
#include "input/launch/slurm_options.h"
#include "input/recipes/tool.h"
#include "input/request.h"

namespace memplan {
namespace {

constexpr std::array launcher_kinds = std::to_array<LauncherKind>({
    {.names = "python", .read = read_python, .starts_ranks = false},
    {"torchrun torch.distributed.run torch.distributed.launch", read_torchrun},
    {"deepspeed ds deepspeed.launcher.runner", read_deepspeed_launcher},
    {"accelerate accelerate-launch accelerate.commands.launch accelerate.commands.accelerate_cli",
     read_accelerate_command, set_by_accelerate},
    {"trl trl.cli", read_trl, set_by_accelerate},

});

// A program that runs the command after its own options.
struct Wrapper {
  std::string_view name;
  std::string_view subcommands;
  std::string_view valued;   // its options that take a value
  std::size_t operands = 0;  // before the command
};

constexpr std::string_view conda_options = "n name p prefix cwd r root_prefix";
constexpr std::string_view container_options = "B bind env env_file H home pwd W workdir o overlay";

constexpr std::array wrappers = std::to_array<Wrapper>({
    {"env", "", "u unset C chdir"},
    {"nohup"},
    {"exec", "", "a"},
    {"setsid"},
    {"time", "", "f format o output"},
    {"nice", "", "n adjustment"},
    {"stdbuf", "", "i o e"},
    {"timeout", "", "s signal k kill_after", 1},
    {"taskset", "", "", 1},
    {"numactl", "", "N cpunodebind m membind C physcpubind i interleave p preferred"},
    {"uv", "run", "with with_requirements with_editable python p project directory extra group package env_file index"},
    {"poetry", "run"},
    {"pipenv", "run"},
    {"pdm", "run"},
    {"pixi", "run", "e environment manifest_path"},
    {"conda", "run", conda_options},
    {"mamba", "run", conda_options},
    {"micromamba", "run", conda_options},
    {"singularity", "exec run", container_options, 1},
    {"apptainer", "exec run", container_options, 1},
});

// The word after a wrapper's own, or `at` if no wrapper stands there.
std::size_t skip_wrapper(Command& command, std::size_t at) {
  const Words& words = command.words;
  const std::string name = program_name(words[at]);
  const auto* wrapper =
      std::find_if(wrappers.begin(), wrappers.end(), [&](const Wrapper& each) { return each.name == name; });
  if (wrapper == wrappers.end()) return at;
  std::size_t next = at + 1;
  if (!wrapper->subcommands.empty()) {
    if (next == words.size() || !is_listed(words[next].text, wrapper->subcommands)) return at;
    ++next;
  }
  while (next < words.size() && words[next].text.starts_with('-')) {
    const Word& word = words[next++];
    const std::size_t equals = word.text.find('=');
    std::string option = word.text.substr(0, equals);
    option.erase(0, option.find_first_not_of('-'));
    std::replace(option.begin(), option.end(), '-', '_');
    if (name == "uv" && is_listed(option, "m module") && next < words.size()) return next;
    const bool holds_value = equals != std::string::npos;
    if ((!holds_value && next == words.size()) || !is_listed(option, wrapper->valued)) continue;
    const Word value = holds_value ? Word{word.text.substr(equals + 1), word.line} : words[next++];
    if (name == "env" && is_listed(option, "u unset")) command.environment.erase(value.text);
    if (option == "env") take_variable(value, command.environment);
    if (is_listed(option, "chdir directory pwd cwd") || (name == "env" && option == "C")) command.change_folder(value);
  }
  return std::min(next + wrapper->operands, words.size());
}

// The module's word in `python -u -m torch.distributed.run`, if that is a launcher; or else `at`.
std::size_t skip_interpreter(const Command& command, std::size_t at) {
  const Words& words = command.words;
  if (program_name(words[at]) != "python") return at;
  for (std::size_t next = at + 1; next + 1 < words.size() && is_option(words[next]); ++next) {
    if (words[next].text.ends_with('m')) return is_launcher(words[next + 1].text) ? next + 1 : at;
    if (is_listed(words[next].text, "-W -X")) ++next;
  }
  return at;
}

void add_environment(const Command& command, std::string_view overwritten, Request& request) {
  CommandLayer layer(command, request);
  for (const auto& [name, value] : command.environment) {
    if (!is_listed(name, overwritten)) layer.set("env." + name, value);
  }
  layer.add(command.origin());
  if (const auto cap = command.environment.find("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"); cap != command.environment.end()) {
    doubt_cards_memory(place(command.source, cap->second.line) + ": " + cap->first, request);
  }
}

void report_missed_folder(const Command& command, Request& request) {
  if (!command.missed_folder) return;
  const auto file = std::ranges::find_if(command.words, [&](const Word& word) {
    return word.known() && !word.text.starts_with('/') && bears_settings(word.text) &&
           command.files.is_file(command.path(word));
  });
  if (file == command.words.end()) return;
  request.add_notice({"folder-not-found", place(command.source, command.missed_folder->line) + ": the job runs in " +
                                              quote(command.missed_folder->shown()) + ", which cannot be found, so " +
                                              quote(command.path(*file).string()) +
                                              " is taken for its file of that name"});
}

}  // namespace

const LauncherKind* launcher_named(std::string_view program) {
  const auto find_among = [program](std::span<const LauncherKind> kinds) {
    const auto found =
        std::ranges::find_if(kinds, [&](const LauncherKind& kind) { return is_listed(program, kind.names); });
    return found != kinds.end() ? &*found : nullptr;
  };
  for (const Tool* tool : known_tools()) {
    if (const LauncherKind* kind = find_among(tool->commands())) return kind;
  }
  return find_among(launcher_kinds);
}

std::string launchers_in_words() {
  std::string words = "python, torchrun, accelerate launch, deepspeed, trl";
  for (const Tool* tool : known_tools()) {
    if (tool->commands().empty()) continue;
    words += (tool == known_tools().back() ? " or " : ", ") + split(tool->commands().front().names, " ").front();
  }
  return words;
}

std::string program_name(const Word& word) {
  const std::string name = word.text.substr(word.text.rfind('/') + 1);
  const bool is_python = name.starts_with("python") && name.find_first_not_of("0123456789.", 6) == std::string::npos;
  return is_python ? "python" : name;
}

bool is_launcher(std::string_view program) { return launcher_named(program) != nullptr; }

bool counts_cards(const Word& word) {
  const std::string text = word.shown();
  const auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  const bool is_one_part = word.text.starts_with('\0') && word.text.find('\0', 1) == word.text.size() - 1;
  return is_one_part && !text.starts_with("$((") &&
         ((has("nvidia-smi") && has("wc -l")) || has("cuda.device_count()") || has("SLURM_GPUS_ON_NODE") ||
          has("SKYPILOT_NUM_GPUS_PER_NODE"));
}

void unwrap(Command& command) {
  std::size_t at = 0;
  while (at < command.words.size()) {
    std::size_t next = at + 1;
    if (program_name(command.words[at]) == "srun") {
      take_srun_options(command, next);
    } else if (!take_variable(command.words[at], command.environment)) {
      next = std::max(skip_wrapper(command, at), skip_interpreter(command, at));
    }
    if (next == at) break;
    at = next;
  }
  command.words.erase(command.words.begin(), command.words.begin() + static_cast<std::ptrdiff_t>(at));
  if (!command.words.empty() && command.words[0].text.ends_with(".py")) {
    command.words.insert(command.words.begin(), {"python", command.words[0].line});
  }
}

void read_launch(Command command, Request& request) {
  const LauncherKind& kind = *launcher_named(program_name(command.words.at(0)));
  const auto visible = command.environment.find("CUDA_VISIBLE_DEVICES");
  // An empty variable hides every card, but an empty setting would count as not given.
  if (visible != command.environment.end() && trim(visible->second.text).empty()) visible->second.text = "-1";
  report_missed_folder(command, request);
  add_allocation(command, request);
  add_environment(command, kind.overwrites, request);
  kind.read(command, request);
  if (kind.starts_ranks) report_extra_launchers(command, request);
}

Options take_launcher_options(const Command& command, std::size_t& next, std::string_view switches, Request& request) {
  Options options = take_options(command, next, switches);
  const auto may_hold_options = [&](const Word& word) {
    const bool script_follows =
        std::any_of(command.words.begin() + static_cast<std::ptrdiff_t>(next) + 1, command.words.end(),
                    [](const Word& later) { return later.text.ends_with(".py"); });
    return !word.known() && !word.text.ends_with(".py") && script_follows;
  };
  while (next < command.words.size() && may_hold_options(command.words[next])) {
    report_unknown_options(command, command.words[next++], request);
    for (Option& option : take_options(command, next, switches)) options.push_back(std::move(option));
  }
  return options;
}

void read_started(const Command& command, std::size_t first, Request& request) {
  if (first >= command.words.size()) {
    command.fail(command.words.back(), quote(command.words[0].shown()) + " is given no script to run");
  }
  Command started = command.from(first);
  if (++started.launchers > static_cast<int>(limits::nesting)) command.fail(command.words[0], "too many launchers");
  const std::string name = program_name(started.words[0]);
  if (name == "python") {  // after --no_python
    std::size_t next = 1;
    take_options(started, next, "u m O B E s");
    read_started(started, next, request);
  } else if (const LauncherKind* kind = launcher_named(name)) {
    kind->read(started, request);
  } else {
    started.of_trl = name.starts_with("trl.scripts.");
    read_training_script(started, request);
  }
}

void read_python(const Command& command, Request& request) {
  std::size_t next = 1;
  const Options options = take_launcher_options(command, next, "u m O B E I P s S b d i q v", request);
  if (last_option(options, "c") != nullptr) command.fail(command.words[0], "`python -c` names no script to read");
  CommandLayer layer(command, request);
  const int line = command.words[0].line;
  const auto world = command.environment.find("WORLD_SIZE");
  if (world != command.environment.end() && command.environment.contains("LOCAL_RANK")) {
    layer.set("launcher", "torchrun", line);
    layer.set("num_processes", world->second);
    add_slurm_nodes(command, layer);
  } else if (!add_slurm_tasks(command, layer, request)) {
    layer.set("launcher", "none", line);
  }
  layer.add(command.origin());
  read_started(command, next, request);
}

}  // namespace memplan
