// Follows a shell script's statements, without running any, to the command that starts the job.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "base/errors.h"
#include "base/limits.h"
#include "base/scoped.h"
#include "base/text.h"
#include "input/file_kinds.h"
#include "input/launch/launchers.h"
#include "input/launch/slurm.h"
#include "input/launch/slurm_options.h"
#include "input/request.h"
#include "input/shell/argument_loops.h"
#include "input/shell/conditions.h"
#include "input/shell/flow.h"
#include "input/shell/launches.h"
#include "input/shell/statements.h"
#include "input/shell/variables.h"

namespace memplan {
namespace {

using Statements = std::span<const Statement>;

bool has_shell_extension(const std::filesystem::path& path) {
  return is_listed(lowercase(path.extension().string()), ".sh .bash .zsh .slurm .sbatch .sl .job .pbs");
}

class Shell {
 public:
  explicit Shell(Request& request) : request_(request), variables_(request.environment()) {}

  // `context` holds the script's name and folder, and what the commands around it have set.
  void run_script(const std::string& text, Command context, Words arguments) {
    read_sbatch_lines(text, context);
    const std::string outer_script = std::exchange(variables_.script, context.source);
    const Words outer_arguments = std::exchange(variables_.arguments, std::move(arguments));
    run_text(text, std::move(context), 0);
    left_ = Left::nothing;
    variables_.script = outer_script;
    variables_.arguments = outer_arguments;
  }

  void run_text(const std::string& text, Command context, int fixed_line) {
    variables_.spend(text.size(), fixed_line);
    const std::vector<Statement> statements = split_statements(text, context.source, fixed_line);
    for (auto& [name, value] : slurm_variables(context.allocation)) variables_.set(name, {std::move(value)});
    for (auto& [name, value] : std::exchange(context.environment, {})) {
      variables_.set(name, {std::move(value)});
      variables_.mark_exported(name, 0);
    }
    context.words.clear();
    run(statements, context);
  }

  void run_command(Command command) {
    unwrap(command);
    if (command.words.empty()) return;
    const std::string program = program_name(command.words[0]);
    if (is_listed(program, "bash sh zsh sbatch")) {
      run_inner_shell(std::move(command), program == "sbatch");
    } else if (has_shell_extension(program)) {
      run_file(command, 0);
    } else {
      launches_.add(std::move(command));
    }
  }

  // It shares no variable or function with the commands before it.
  void run_apart(const Command& command) {
    variables_ = Variables(request_.environment());
    variables_.script = command.source;
    variables_.inherits = !command.runs_elsewhere;
    functions_.clear();
    run_command(command);
  }

  // False if no command starts a job.
  bool add_job() {
    if (!launches_.empty()) launches_.read_job(request_);
    return !launches_.empty();
  }
  void reject_other_use() const { launches_.reject_other_use(); }

 private:
  // By `continue`, `break`, `return` or `exit`.
  enum class Left : std::uint8_t { nothing, pass, loop, function, script };

  void run_inner_shell(Command command, bool is_sbatch) {
    const Words& words = command.words;
    std::size_t next = 1;
    bool has_text = false;
    const std::optional<Word> wrapped = is_sbatch ? take_sbatch_options(command, next) : std::nullopt;
    for (; !is_sbatch && next < words.size() && is_option(words[next]); ++next) {
      has_text = has_text || (words[next].text[1] != '-' && words[next].text.find('c') != std::string::npos);
      if (words[next].text.ends_with('o')) ++next;
    }
    if (next >= words.size() && !wrapped) return;
    if (has_text || wrapped) {
      const Word& text = wrapped ? *wrapped : words[next];
      run_text(text.text, command, text.line);
      left_ = Left::nothing;
    } else {
      run_file(command, next);
    }
  }

  void run_file(const Command& command, std::size_t at) {
    const Word& name = command.words[at];
    if (!name.known() || !command.files.is_file(command.path(name))) {
      if (depth_ == 0) command.fail(name, "there is no file " + quote(name.shown()));
      not_followed(command, name);
      return;
    }
    Command inner = command.from(at + 1);
    const std::filesystem::path path = command.path(name);
    inner.source = path.string();
    launches_.check_unwritten(path, request_);
    if (!inner.changed_folder) inner.folder = path.parent_path();
    run_script(command.files.read_text(path), inner, inner.words);
  }

  void not_followed(const Command& command, const Word& name) {
    if (std::exchange(missed_file_, true)) return;
    const std::string where = place(command.source, name.line);
    request_.add_notice(
        {.id = "script-not-read",
         .message = fmt::format("{}: what {} does is unknown, since it cannot be found", where, quote(name.shown())),
         .unknown = "the script named at " + where});
  }

  void source_file(Command& context, const Word& name) {
    const std::string text = name.shown();
    for (const std::string_view set_up : {"activate", "conda", "bashrc", "profile", "/etc/", "module"}) {
      if (text.find(set_up) != std::string::npos) return;
    }
    if (!name.known() || !context.files.is_file(context.path(name))) {
      not_followed(context, name);
      return;
    }
    Command inner = context;
    inner.source = context.path(name).string();
    launches_.check_unwritten(inner.source, request_);
    run_text(context.files.read_text(inner.source), inner, 0);
    if (left_ == Left::function) left_ = Left::nothing;
  }

  void run(Statements statements, Command& context) {
    if (++depth_ > limits::nesting) {
      throw InputError(
          fmt::format("{}: nested deeper than the limit of {}", place(context.source, 0), limits::nesting));
    }
    const std::size_t outer_blocks = flow_.depth();
    for (std::size_t at = 0; at < statements.size() && left_ == Left::nothing; ++at) {
      const Statement& statement = statements[at];
      variables_.spend(sizeof(Statement), statement.words[0].line);
      if (statement.words[0].text == "function" && statement.words.size() > 1) {
        at += define_function(statement.words[1].text, statements.subspan(at + 1));
      } else if (const std::size_t length = run_argument_loop(statements.subspan(at), context)) {
        at += length - 1;
      } else if (!flow_.follow_keyword(statement)) {
        flow_.follow(statement, [&] { return run_statement(statement.words, context); });
      }
      for (const Word& file : statement.outputs) {
        if (!flow_.is_skipping()) write(context, file);
      }
      if (statement.in_background && !flow_.is_skipping()) launches_.run_in_background(flow_.is_in_loop());
    }
    flow_.close_down_to(outer_blocks);
    --depth_;
  }

  // Returns how many statements the loop has. 0 if there is none here, or if passes are left that cannot be told: it is
  // then followed as any other loop is, and what it sets is unknown.
  std::size_t run_argument_loop(Statements statements, Command& context) {
    if (!flow_.is_certain() || flow_.is_skipping()) return 0;
    const std::optional<ArgumentLoop> loop = argument_loop_at(statements, variables_);
    const Words given = loop ? variables_.arguments : Words{};
    if (!loop || !std::ranges::all_of(given, &Word::known)) return 0;
    const Scoped counting(variables_.counts_arguments, true);
    const Scoped doubting(pass_is_doubtful_, false);
    for (std::size_t pass = 0; left_ == Left::nothing; ++pass) {
      const std::optional<bool> goes_on = loop->is_for() ? pass < given.size() : loop->goes_on(variables_);
      if (goes_on == false) break;
      if (!goes_on || pass > given.size()) return 0;
      if (loop->is_for()) variables_.set(loop->head[1].text, {given[pass]});
      run(loop->body, context);
      if (left_ == Left::pass) left_ = Left::nothing;
      if (!pass_is_doubtful_) continue;
      if (left_ == Left::loop) left_ = Left::nothing;
      return 0;
    }
    if (left_ == Left::loop) left_ = Left::nothing;
    return loop->length;
  }

  void leave_pass(Left how) {
    if (!variables_.counts_arguments || flow_.is_in_loop()) return;
    if (flow_.is_certain()) {
      left_ = how;
    } else {
      pass_is_doubtful_ = true;
      forget_arguments();
    }
  }

  void forget_arguments() {
    for (Word& argument : variables_.arguments) argument.text = unknown_part(Doubt::computed, "$@");
  }

  void write(const Command& context, const Word& written) {
    if (const Word file = variables_.text(written); !file.text.empty()) launches_.add_written(context, file);
  }

  Status run_statement(const Words& words, Command& context) {
    const std::string& first = words[0].text;
    if (is_listed(first, "[ [[ test")) {
      const std::optional<bool> holds = evaluate_test(words, variables_);
      return !holds ? Status::unknown : *holds ? Status::success : Status::failure;
    }
    if (is_listed(first, "true false")) return first == "true" ? Status::success : Status::failure;
    // An exit before any launch is a complaint about arguments, which memplan may not have been given.
    if (flow_.is_certain() && (first == "return" || (first == "exit" && !launches_.empty()))) {
      left_ = first == "exit" ? Left::script : Left::function;
    }
    run_simple(words, context);
    if (is_listed(first, "grep command which let")) return Status::unknown;
    const bool only_assigns =
        words.size() == 1 && first.find('=') != std::string::npos && first.find_first_of("(`") == std::string::npos;
    return only_assigns ? Status::success : Status::presumed;
  }

  // Returns how many statements its body has.
  std::size_t define_function(const std::string& name, Statements rest) {
    std::size_t length = 0;
    for (int open = 0; length < rest.size() && (length == 0 || open > 0); ++length) {
      const Words& words = rest[length].words;
      for (const Word& word : words) variables_.spend(word.text.size() + sizeof(Word), word.line);
      open += is_listed(words[0].text, "{ (") ? 1 : is_listed(words[0].text, "} )") ? -1 : 0;
    }
    if (!flow_.is_skipping()) functions_[name].assign(rest.begin(), rest.begin() + static_cast<std::ptrdiff_t>(length));
    return length;
  }

  void run_simple(const Words& words, Command& context) {
    const auto is_assignment = [](const Word& word) {
      const std::size_t length = name_length(word.text);
      return length > 0 && (word.text.compare(length, 1, "=") == 0 || word.text.compare(length, 2, "+=") == 0);
    };
    const auto program = std::find_if_not(words.begin(), words.end(), is_assignment);
    if (program == words.end() || words[0].text.ends_with("=(")) {
      for (std::size_t at = 0; at < words.size();) {
        const std::optional<std::string> name = variables_.assign(words, at);
        if (!name) break;
        if (exports_all_) variables_.mark_exported(*name, words[0].line);
      }
      return;
    }
    if (is_listed(program->text, "export declare typeset local readonly")) {
      variables_.declare(words, static_cast<std::size_t>(program - words.begin()));
      return;
    }
    Words expanded;
    for (auto word = program; word != words.end(); ++word) {
      for (Word& field : variables_.fields(*word)) expanded.push_back(std::move(field));
    }
    if (expanded.size() > limits::settings)
      context.fail(words[0], fmt::format("more than the limit of {} words", limits::settings));
    if (expanded.empty() || run_builtin(expanded, context)) return;
    Command command = context;
    command.environment = variables_.environment();
    for (const auto& [name, value] : command.environment)
      variables_.spend(name.size() + value.text.size(), words[0].line);
    for (auto word = words.begin(); word != program; ++word) command.words.push_back(variables_.text(*word));
    command.words.insert(command.words.end(), expanded.begin(), expanded.end());
    run_command(std::move(command));
  }

  bool run_builtin(const Words& words, Command& context) {
    const std::string& name = words[0].text;
    const Words operands(words.begin() + 1, words.end());
    if (const auto function = functions_.find(name); function != functions_.end()) {
      const std::vector<Statement> body = function->second;  // it may define itself anew
      const Words outer = std::exchange(variables_.arguments, operands);
      run(body, context);
      if (left_ == Left::function) left_ = Left::nothing;
      variables_.arguments = outer;
    } else if (name == "eval") {
      std::string text;
      for (const Word& word : operands) text += word.text + ' ';
      run_text(text, context, words[0].line);
    } else if (is_listed(name, "source .") && !operands.empty()) {
      source_file(context, operands[0]);
    } else if (is_listed(name, "cd pushd") && !operands.empty()) {
      context.change_folder(operands[0]);
    } else if (is_listed(name, "break continue")) {
      leave_pass(name == "break" ? Left::loop : Left::pass);
    } else if (name == "shift" && (flow_.is_in_loop() || (variables_.counts_arguments && !flow_.is_certain()))) {
      forget_arguments();  // it is not known how often it runs
    } else if (name == "shift") {
      Words& arguments = variables_.arguments;
      const std::int64_t count = operands.empty() ? 1 : whole_number(operands[0]).value_or(0);
      arguments.erase(arguments.begin(), arguments.begin() + std::clamp<std::int64_t>(count, 0, std::ssize(arguments)));
    } else if (is_listed(name, "set unset read let mapfile")) {
      if (name == "set" && !operands.empty() && operands[0].text == "--") {
        variables_.arguments.assign(operands.begin() + 1, operands.end());
        if (!flow_.is_certain()) forget_arguments();
      }
      for (const Word& word : operands) {
        if (name == "set" && is_listed(word.text, "-a +a")) exports_all_ = word.text == "-a";
        if (name == "unset") variables_.unset(word.text);
        if (name != "set" && name != "unset") variables_.forget_names_in(word);
      }
    } else if (name == "printf" && operands.size() > 1 && operands[0].text == "-v") {
      operands[1].known() ? variables_.forget_names_in(operands[1]) : variables_.forget_all(words[0].line);
    } else {
      return is_listed(name, "echo printf mkdir :");
    }
    return true;
  }

  Request& request_;
  Variables variables_;
  Flow flow_{variables_};
  Launches launches_;
  Left left_ = Left::nothing;
  std::map<std::string, std::vector<Statement>> functions_;
  std::size_t depth_ = 0;
  bool pass_is_doubtful_ = false;  // of a loop over the arguments, which may have been left
  bool exports_all_ = false;
  bool missed_file_ = false;
};

}  // namespace

bool is_shell_script(const std::string& text, const std::filesystem::path& path) {
  if (has_shell_extension(path)) return true;
  if (is_listed(lowercase(path.extension().string()), ".json .yaml .yml")) return false;
  bool found = text.starts_with("#!");
  for_each_word(std::string_view(text).substr(0, limits::yaml_bytes), '\n', [&](std::string_view line) {
    const std::vector<std::string> words = found ? std::vector<std::string>{} : split(line, " \t");
    // Not "accelerate 1.0", "trl >= 0.9" or "trl @ git+...", which are requirements.
    for (std::size_t i = 0;
         i + 1 < words.size() && !words[i].starts_with('#') && words[i].find(':') == std::string::npos; ++i) {
      const bool takes_word = name_length(words[i + 1]) > 0 || words[i + 1].find_first_of("-./\\$") == 0;
      found = found || (takes_word && is_launcher(program_name({words[i]})));
    }
    found = found || line.starts_with("#SBATCH");
  });
  return found;
}

void read_shell_script(const std::string& text, const std::filesystem::path& path, Request& request) {
  Shell shell(request);
  shell.run_script(text, {.source = path.string(), .folder = path.parent_path(), .files = request.environment()}, {});
  if (!shell.add_job()) {
    shell.reject_other_use();
    throw InputError(
        fmt::format("{}: no command in it starts a job, as {} does", place(path.string(), 0), launchers_in_words()));
  }
}

bool read_job_among(const std::vector<Command>& commands, Request& request) {
  Shell shell(request);
  for (const Command& command : commands) shell.run_apart(command);
  return shell.add_job();
}

void Request::add_command(const std::vector<std::string>& words) {
  Command command{.source = command_source, .files = environment_};
  std::size_t bytes = 0;
  for (const std::string& word : words) {
    bytes += word.size();
    if (command.words.size() >= limits::settings || bytes > limits::yaml_bytes) {
      command.fail(
          {}, fmt::format("longer than the limit of {} words or {} KiB", limits::settings, limits::yaml_bytes >> 10));
    }
    if (word.find('\0') != std::string::npos) command.fail({}, "a word holds a NUL");
    command.words.push_back({word});
  }
  Shell shell(*this);
  if (words.size() == 1 && words[0].find(' ') != std::string::npos) {  // the whole command, in quotes
    shell.run_text(words[0], command, 0);
  } else {
    shell.run_command(command);
  }
  if (shell.add_job()) return;
  shell.reject_other_use();
  command.fail(
      {}, fmt::format("{} starts no job; expected {}, with a script", quote(join(words, " ")), launchers_in_words()));
}

}  // namespace memplan
