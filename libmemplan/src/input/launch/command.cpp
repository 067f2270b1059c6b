#include "input/launch/command.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "input/document.h"
#include "input/request.h"
#include "input/unknown_value.h"

namespace memplan {
namespace {

constexpr char hidden_blank = '\x1f';

std::string needs_running(const Word& word) { return quote(word.shown()) + " is unknown without running the script"; }

Option begin_option(const Word& word) {
  const std::size_t start = std::min(word.text.find_first_not_of('-'), word.text.size());
  const std::size_t equals = word.text.find('=');
  Option option{Word{word.text.substr(start, equals - start)}.shown(), {}, word.line};
  std::replace(option.name.begin(), option.name.end(), '-', '_');
  if (equals != std::string::npos) option.values.push_back({word.text.substr(equals + 1), word.line});
  return option;
}

}  // namespace

std::string unknown_part(Doubt doubt, std::string_view written) {
  constexpr std::size_t most_shown = 120;
  std::string part = {'\0', static_cast<char>(doubt)};
  for (const char c : Word{std::string(written.substr(0, most_shown))}.shown()) {
    part += c == ' ' || c == '\t' || c == '\n' ? hidden_blank : c;
  }
  return part + '\0';
}

bool Word::unset() const {
  return text.size() > 2 && text[0] == '\0' && text[1] == static_cast<char>(Doubt::unset) &&
         text.find('\0', 1) == text.size() - 1;
}

std::string Word::shown() const {
  std::string result;
  bool inside = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\0') {
      result += text[at] == hidden_blank ? ' ' : text[at];
      continue;
    }
    inside = !inside;
    if (inside) ++at;  // skips the Doubt that follows the opening NUL
  }
  return result;
}

Command Command::from(std::size_t first) const {
  Command rest = *this;
  rest.words.erase(rest.words.begin(), rest.words.begin() + static_cast<std::ptrdiff_t>(std::min(first, words.size())));
  return rest;
}

LayerOptions Command::origin(Reader reader) const {
  return {.source = source, .folder = folder, .reader = reader, .null_removes = false, .of_trl = of_trl};
}

LayerOptions Command::asking() const {
  LayerOptions options = origin();
  options.is_asked = true;
  return options;
}

void Command::change_folder(const Word& name) {
  if (name.known() && files.is_folder(path(name))) {
    folder = path(name);
    changed_folder = true;
    missed_folder.reset();
    return;
  }
  // These are where the user is, or the script: both are searched anyway.
  const std::string shown = name.shown();
  for (const std::string_view here : {"SLURM_SUBMIT_DIR", "PBS_O_WORKDIR", "dirname"}) {
    if (shown.find(here) != std::string::npos) return;
  }
  missed_folder = name;
}

std::filesystem::path Command::path(const Word& name) const {
  if (!name.known()) {
    fail(name, "the file " + needs_running(name) +
                   (name.unset() ? "; set that variable in memplan's environment" : "; write its name out"));
  }
  if (changed_folder && files.exists(folder / name.text)) return folder / name.text;
  return locate(name.text, folder, files);
}

void Command::fail(const Word& at, const std::string& what) const {
  throw InputError(place(source, at.line) + ": " + what);
}

bool bears_settings(std::string_view file) {
  return is_listed(std::filesystem::path(file).extension().string(), ".yaml .yml .json .py .sh");
}

bool take_variable(const Word& word, NamedWords& environment) {
  const std::size_t end =
      word.text.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_");
  if (end == 0 || end == std::string::npos || word.text[end] != '=') return false;
  environment[word.text.substr(0, end)] = {word.text.substr(end + 1), word.line};
  return true;
}

bool is_option(const Word& word) {
  const std::size_t name = word.text.find_first_not_of('-');
  if (name != 1 && name != 2) return false;
  return std::isalpha(static_cast<unsigned char>(word.text[name])) != 0 || word.text[name] == '_';
}

const Option* last_option(const Options& options, std::string_view names) {
  const auto found = std::find_if(options.rbegin(), options.rend(),
                                  [&](const Option& option) { return is_listed(option.name, names); });
  return found != options.rend() ? &*found : nullptr;
}

std::optional<std::int64_t> whole_number(const Word& word) {
  const std::optional<double> number = parse_number(trim(word.text));
  if (!number || *number != std::floor(*number) || std::abs(*number) > 1e9) return std::nullopt;
  return static_cast<std::int64_t>(*number);
}

Options take_options(const Command& command, std::size_t& next, std::string_view switches) {
  const Words& words = command.words;
  Options options;
  while (next < words.size() && is_option(words[next])) {
    const Word& word = words[next++];
    Option option = begin_option(word);
    const bool is_short = word.text[1] != '-';
    if (is_short && word.text.size() > 2 && word.text[2] != '=') {  // -N2
      option = {word.text.substr(1, 1), {{word.text.substr(2), word.line}}, word.line};
    }
    if (option.values.empty() && !is_listed(option.name, switches)) {
      if (next == words.size()) command.fail(word, quote(word.shown()) + " needs a value");
      if (!is_option(words[next])) option.values.push_back(words[next++]);
    }
    options.push_back(std::move(option));
  }
  if (next < words.size() && words[next].text == "--") ++next;
  return options;
}

Options split_options(const Words& words, Words& operands) {
  Options options;
  for (const Word& word : words) {
    if (is_option(word)) {
      options.push_back(begin_option(word));
    } else if (word.text != "--") {
      (options.empty() ? operands : options.back().values).push_back(word);
    }
  }
  return options;
}

void CommandLayer::set(const std::string& key, Value value, int line) {
  value.set_line(line);
  settings_[key] = std::move(value);
  const Setting* setting = meaning_of(key).setting;
  const std::string_view name = setting != nullptr ? setting->name : key;
  std::erase_if(notices_, [&](const Notice& notice) { return notice.supplied_by == name; });
}

void CommandLayer::set(const std::string& key, const Word& word) {
  const KeyMeaning meaning = meaning_of(key);
  const bool matters = meaning.setting != nullptr || meaning.holds_keys ||
                       (meaning.other != nullptr && meaning.other->effect == Effect::refused);
  if (word.known() || !matters) {
    set(key, word.shown(), word.line);
  } else {
    set_unknown(meaning.setting != nullptr ? std::string(meaning.setting->name) : key, word);
  }
}

void CommandLayer::set_unknown(const std::string& key, const Word& word) {
  notices_.push_back(
      {std::string(unknown_value),
       fmt::format("{}: {}; give it with --{}", place(command_.source, word.line), needs_running(word), key), key});
}

void CommandLayer::add(const LayerOptions& options) {
  request_.add_layer(std::exchange(settings_, Value::Object{}), options);
  for (Notice& notice : std::exchange(notices_, {})) request_.add_notice(std::move(notice));
}

void report_unknown_options(const Command& command, const Word& word, Request& request) {
  if (!word.unset()) command.fail(word, needs_running(word) + ", and may hold any option; write it out");
  request.add_notice({"variable-unset", fmt::format("{}: {} is unknown, since nothing sets it, and is taken as empty",
                                                    place(command.source, word.line), quote(word.shown()))});
}

Value read_named_file(const Command& command, const Word& name, Request& request) {
  const std::filesystem::path path = command.path(name);
  if (!command.files.is_file(path)) command.fail(name, "there is no file " + quote(name.text));
  std::vector<std::string> repeats;
  Value document = parse_tree(command.files.read_text(path), path.string(), &repeats);
  if (document.get<Value::Object>() == nullptr) {
    throw InputError(place(path.string(), document.line()) + ": expected an object of settings");
  }
  for (std::string& repeat : repeats) request.add_notice({"duplicate-key", std::move(repeat)});
  return document;
}

}  // namespace memplan
