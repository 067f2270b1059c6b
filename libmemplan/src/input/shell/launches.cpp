#include "input/shell/launches.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "input/file_kinds.h"
#include "input/foreign_tools.h"
#include "input/launch/launchers.h"
#include "input/launch/vllm_server.h"
#include "input/request.h"
#include "input/shell/conditions.h"

namespace memplan {
namespace {

bool name_holds_any(const Word& word, std::string_view parts) {
  const std::string name = lowercase(program_name(word));
  bool found = false;
  for_each_word(parts, ' ', [&](std::string_view part) { found = found || name.find(part) != std::string::npos; });
  return found;
}

bool looks_like_training(const Words& words) {
  return std::any_of(words.begin() + 1, words.end(), [](const Word& word) {
    return name_holds_any(word, is_option(word) ? "--per_device_train --learning_rate" : "train tune sft dpo");
  });
}

// A step before or after training, such as merging an adapter. Its words may mention training too.
bool looks_like_chore(const Words& words) {
  return std::ranges::any_of(words, [](const Word& word) {
    return word.text.ends_with(".py") &&
           name_holds_any(word, "prep process tokeniz download convert merge export upload eval plot");
  });
}

// How likely a command is to be the job, among a script's others. 0 if it cannot be.
int likelihood_of_job(const Command& command) {
  const Words& words = command.words;
  const std::string program = program_name(words[0]);
  if (foreign_sign_in(command) && !looks_like_chore(words)) return 5;  // no lesser launch is answered for in its place
  if (words.size() < 2 || !is_launcher(program) || is_listed(words[1].text, "-c -V --version -h --help - env config"))
    return 0;
  const std::string_view subcommand = launcher_named(program)->subcommand;
  if (!subcommand.empty() && !is_listed(words[1].text, subcommand)) return 0;
  if (words.size() > 2 && words[1].text == "-m" && is_listed(words[2].text, "pip venv ensurepip")) return 0;
  return 1 + (looks_like_training(words) ? 1 : 0) + (program != "python" ? 2 : 0);
}

bool runs_tool(const Command& command) {
  const LauncherKind* kind = launcher_named(program_name(command.words[0]));
  return kind != nullptr && !kind->subcommand.empty() && command.words.size() >= 2;
}

bool cannot_change_memory(const std::string& key) {
  const OtherKeys* other = meaning_of(key).other;
  return other != nullptr && other->effect == Effect::harmless && !bounds_part_of_row(key);
}

// A command's words and variables, less those that cannot change memory.
std::vector<std::string> words_that_matter(const Command& command) {
  Words operands;
  std::vector<std::string> kept;
  for (const Option& option : split_options(command.words, operands)) {
    // A launcher's last option is followed by the script.
    const bool harmless = cannot_change_memory(option.name);
    if (!harmless) kept.push_back("--" + option.name);
    for (std::size_t at = harmless ? 1 : 0; at < option.values.size(); ++at) kept.push_back(option.values[at].text);
  }
  for (const Word& operand : operands) kept.push_back(operand.text);
  for (const auto& [name, value] : command.environment) {
    if (!cannot_change_memory("env." + name)) kept.push_back(name + '=' + value.text);
  }
  for (const auto& [name, value] : command.allocation) kept.push_back(name + '=' + value.text);
  return kept;
}

// Where the packages begin in `pip install`, `sudo python -m pip install`, `uv add` and the like; 0 in another command.
std::size_t first_package_of(const Command& command) {
  const Words& words = command.words;
  if (words.empty() || is_listed(words[0].text, "echo printf")) return 0;
  const auto installer = std::ranges::find_if(words, [&](const Word& word) {
    if (!word.known()) return &word == words.data();  // `$PIP`
    const std::string program = program_name(word);
    return is_listed(program, "pip uv poetry conda mamba micromamba") || program.starts_with("pip3");
  });
  const auto verb =
      std::find_if(installer, words.end(), [](const Word& word) { return is_listed(word.text, "install add"); });
  const bool runs_it =
      installer != words.end() && (installer == words.begin() || words[0].text == "sudo" || installer[-1].text == "-m");
  return runs_it && verb != words.end() ? static_cast<std::size_t>(verb - words.begin()) + 1 : 0;
}

// A command of several lines that was pasted as one keeps its backslashes, each of which makes a word of the blank
// after it, or puts that blank before the next word.
void reject_stray_backslashes(const Command& command) {
  const Words& words = command.words;
  const auto program =
      std::ranges::find_if(words, [](const Word& word) { return !trim(word.text).empty() && word.text != "\\"; });
  if (program == words.end() || !is_launcher(program_name({std::string(trim(program->text))}))) return;
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string_view text = words[at].text;
    const std::string_view rest = trim(text);
    const bool may_be_value = at > 0 && is_option(words[at - 1]) && words[at - 1].text.find('=') == std::string::npos;
    const bool begins_part = rest.starts_with("--") || rest.starts_with('#') || rest.ends_with(".py");
    const bool is_stray =
        text == "\\" || text.starts_with("\\--") || (text.starts_with(' ') && (begins_part || !may_be_value));
    if (!is_stray) continue;
    const std::size_t next = (rest.empty() || rest == "\\") && at + 1 < words.size() ? at + 1 : at;
    command.fail(words[at], fmt::format("a stray backslash stands before {}; one continues a command only at the very "
                                        "end of a line, so take out the others",
                                        quote(trim(words[next].shown()))));
  }
}

std::string place_of(const Command& command) { return place(command.source, command.words[0].line); }

}  // namespace

void Launches::add(Command command) {
  reject_stray_backslashes(command);
  const bool serves = starts_vllm_server(command);
  if (serves) server_ = command;
  const int likelihood = serves ? 0 : likelihood_of_job(command);
  last_is_launch_ = likelihood > 0;
  if (!last_is_launch_ && runs_tool(command)) other_use_ = command;
  if (command.words.size() == 1 && command.words[0].text == "wait") one_runs_on_ = false;
  if (first_package_of(command) > 0 && installs_.size() < limits::settings) installs_.push_back(command);
  if (!last_is_launch_) return add_files_written_by(command);
  if (launches_.size() >= limits::settings)
    command.fail(command.words[0], fmt::format("more than the limit of {} launches", limits::settings));
  launches_.push_back({std::move(command), likelihood, written_.size(), one_runs_on_, false, installs_.size()});
}

void Launches::reject_other_use() const {
  if (!other_use_) return;
  const Words& words = other_use_->words;
  const std::string program = program_name(words[0]);
  other_use_->fail(words[0], fmt::format("{} starts no job; memplan sizes training, as by `{} {}`",
                                         quote(program + ' ' + words[1].shown()), program,
                                         split(launcher_named(program)->subcommand, " ").front()));
}

void Launches::run_in_background(bool in_loop) {
  if (!last_is_launch_) return;
  one_runs_on_ = true;
  launches_.back().beside_itself = in_loop;
}

void Launches::add_written(const Command& context, const Word& file) {
  if (!file.known() || file.text.starts_with("/dev/")) return;
  if (written_.size() >= limits::settings)
    context.fail(file, fmt::format("writes more than the limit of {} files", limits::settings));
  written_.push_back({file.text.empty() ? "" : context.path(file), place(context.source, file.line)});
}

void Launches::add_files_written_by(const Command& command) {
  const std::string program = program_name(command.words[0]);
  const Words rest(command.words.begin() + 1, command.words.end());
  Words operands = rest;
  std::erase_if(operands, [](const Word& word) { return word.text.starts_with('-'); });
  if (operands.empty()) return;
  const bool in_place = std::ranges::any_of(rest, [](const Word& word) {
    if (word.text.starts_with("--")) return word.text.starts_with("--in-place") || word.text == "--inplace";
    return is_option(word) && word.text.find('i') != std::string::npos;
  });
  if (is_listed(program, "sed gsed perl yq") && in_place) {
    if (!operands.back().known()) operands.back().text.clear();
    for (std::size_t at = operands.size() > 1 ? 1 : 0; at < operands.size(); ++at) {
      if (!operands[at].text.empty() || at + 1 == operands.size()) add_written(command, operands[at]);
    }
  } else if (is_listed(program, "tee patch")) {
    for (const Word& file : operands) add_written(command, file);
  } else if (is_listed(program, "cp mv ln install rsync scp")) {
    const Word target = operands.back();
    operands.pop_back();
    add_written(command, target);
    for (const Word& file : operands) add_written(command, {target.text + '/' + program_name(file), file.line});
  } else if (is_listed(program, "curl wget")) {
    for (std::size_t at = 1; at < rest.size(); ++at) {
      if (is_listed(rest[at - 1].text, "-o -O --output")) add_written(command, rest[at]);
    }
  }
}

bool Launches::report_written(const std::filesystem::path& file, std::size_t among, Request& request) const {
  if (among == 0 || !request.environment().is_file(file)) return false;
  for (std::size_t at = 0; at < among; ++at) {
    const auto& [path, where] = written_[at];
    const std::string name = path.filename().string();
    const bool is_glob = name.find('*') != std::string::npos;
    const bool same = is_glob ? matches_glob(file.filename().string(), name).value_or(true)
                              : path.empty() || request.environment().is_same_file(path, file);
    if (!same) continue;
    request.add_notice({.id = "file-rewritten",
                        .message = fmt::format("{}: the script writes {} before using it, and the answer is for that "
                                               "file as it is now; write the file first, and give the launch alone",
                                               where, quote(file.string())),
                        .unknown = "what is written at " + where});
    return true;
  }
  return false;
}

void Launches::check_unwritten(const std::filesystem::path& file, Request& request) const {
  report_written(file, written_.size(), request);
}

void Launches::report_rival(const Launch& job, Request& request) const {
  const std::vector<std::string> of_job = words_that_matter(job.command);
  for (const Launch& other : launches_) {
    const Words& words = other.command.words;
    if (other.likelihood < job.likelihood && (!looks_like_training(words) || looks_like_chore(words))) continue;
    const bool overlaps = &other == &job ? job.beside_itself : std::max(&other, &job)->beside_earlier;
    const bool same = other.command.folder == job.command.folder && words_that_matter(other.command) == of_job;
    if (same && !overlaps) continue;
    const std::string where = place_of(other.command);
    request.add_notice({.id = "several-commands",
                        .message = fmt::format("{}: another launch{} is not counted; the answer is for {} alone", where,
                                               overlaps ? ", which runs at the same time," : "", place_of(job.command)),
                        .unknown = "the other launch at " + where});
    return;
  }
}

void Launches::read_job(Request& request) const {
  const Launch& job = *std::ranges::max_element(launches_, {}, &Launch::likelihood);
  if (const auto sign = foreign_sign_in(job.command)) return refuse_foreign(*sign, job.command.source, request);
  report_rival(job, request);
  for (std::size_t at = 0; at < job.installs_before; ++at) {
    read_pip_install(installs_[at], first_package_of(installs_[at]), request);
  }
  if (server_) read_vllm_server(*server_, request);
  read_launch(job.command, request);
  // The same launch may come again after a file has changed.
  const std::size_t written =
      std::ranges::find(launches_.rbegin(), launches_.rend(), job.likelihood, &Launch::likelihood)->written_before;
  if (written == 0) return;
  std::set<std::filesystem::path> files;
  for (const std::string& word : words_that_matter(job.command)) {
    if (Word{word}.known()) files.insert(job.command.path({word}));
  }
  for (const auto& layer : request.layers()) {  // one file may name another
    for (const Entry& entry : layer->entries) {
      if (entry.source != job.command.source) files.insert(entry.source);
    }
  }
  for (const std::filesystem::path& file : files) {
    if (report_written(file, written, request)) return;
  }
}

}  // namespace memplan
