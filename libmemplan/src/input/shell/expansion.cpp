// Quotes, variables and arithmetic in one word. Whatever else the shell would run becomes an unknown part of it.
#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/limits.h"
#include "base/text.h"
#include "input/shell/arithmetic.h"
#include "input/shell/statements.h"
#include "input/shell/variables.h"

namespace memplan {
namespace {

class Expansion {
 public:
  Expansion(Variables& variables, int line, bool splits, std::size_t depth = 0)
      : variables_(variables), line_(line), splits_(splits), depth_(depth) {}

  Words expand(std::string_view written) {
    if (written == "~" || written.starts_with("~/")) {
      add_items(value_of("HOME"), "~", true);
      written.remove_prefix(1);
    }
    add(written, false);
    return std::move(fields_);
  }

  std::string expand_whole(std::string_view written) {
    const Words whole = expand(written);
    return whole.empty() ? "" : whole[0].text;
  }

 private:
  void append(std::string_view text, int line = 0) {
    variables_.spend(text.size() + (open_ ? 0 : sizeof(Word)), line_);
    if (!std::exchange(open_, true)) fields_.push_back({"", line > 0 ? line : line_});
    fields_.back().text += text;
  }

  void add_value(std::string_view text, bool quoted, int line = 0) {
    if (quoted || !splits_) {
      append(text, line);
      return;
    }
    variables_.spend(text.size(), line_);
    while (!text.empty()) {
      const std::size_t blank = std::min(text.find_first_of(" \t\n"), text.size());
      if (blank > 0) append(text.substr(0, blank), line);
      if (blank < text.size()) open_ = false;
      text.remove_prefix(std::min(blank + 1, text.size()));
    }
  }

  void add_items(const std::optional<Words>& items, std::string_view written, bool quoted) {
    if (!items) {
      append(unknown_part(Doubt::unset, written));
      return;
    }
    const bool joins = !splits_ || (quoted && written.find('*') != std::string_view::npos);
    for (const Word& item : *items) {
      if (&item != items->data() && joins) append(" ");
      if (&item != items->data() && !joins) open_ = false;
      // Messages point to the line where an array's item was written, not where it is used.
      add_value(item.text, quoted, items->size() > 1 ? item.line : 0);
    }
  }

  std::string inner_text(std::string_view written) {
    if (depth_ >= limits::nesting) return unknown_part(Doubt::computed, written);
    variables_.spend(written.size(), line_);
    return Expansion(variables_, line_, false, depth_ + 1).expand_whole(written);
  }

  void add(std::string_view text, bool quoted) {
    for (std::size_t at = 0; at < text.size();) {
      const char first = text[at];
      std::size_t end = quoted && first == '\'' ? at + 1 : std::min(end_of_piece(text, at), text.size());
      if (first == '$' && end == at + 1 && end < text.size()) {
        const bool is_special = std::string_view("0123456789@*#?$!").find(text[end]) != std::string_view::npos;
        end += is_special ? 1 : name_length(text.substr(end));
      }
      add_piece(text.substr(at, end - at), quoted);
      at = end;
    }
  }

  void add_piece(std::string_view piece, bool quoted) {
    const auto inside = [&](std::size_t before, std::size_t after) {
      return piece.size() >= before + after ? piece.substr(before, piece.size() - before - after) : std::string_view();
    };
    if (piece.size() == 1 || piece[0] == '\0') {
      append(piece);
    } else if (piece[0] == '\\') {
      const bool escapes = !quoted || std::string_view("$`\"\\").find(piece[1]) != std::string_view::npos;
      if (piece[1] != '\n') append(escapes ? piece.substr(1) : piece);
    } else if (piece[0] == '\'') {
      append(inside(1, 1));
    } else if (piece[0] == '"') {
      if (piece.size() == 2) append("");
      add(inside(1, 1), true);
    } else if (piece.starts_with("$((")) {
      append(calculate(inside(2, 1), piece));
    } else if (piece[0] == '`' || piece.starts_with("$(")) {
      add_value(substitute(trim(inside(piece[0] == '`' ? 1 : 2, 1)), piece), quoted);
    } else {
      add_parameter(piece.starts_with("${") ? inside(2, 1) : piece.substr(1), piece, quoted);
    }
  }

  std::string calculate(std::string_view expression, std::string_view written) {
    const auto value = evaluate_arithmetic(inner_text(expression), [&](std::string_view name) {
      const std::optional<Words> items = value_of(name);
      return items && !items->empty() ? items->front().text : "";
    });
    return value ? std::to_string(*value) : unknown_part(Doubt::computed, written);
  }

  // The few commands whose output is known without running them.
  std::string substitute(std::string_view command, std::string_view written) {
    const auto has = [&](std::string_view part) { return command.find(part) != std::string_view::npos; };
    if (command.starts_with("expr ")) return calculate(command.substr(5), written);
    if (command == "pwd") return ".";
    if (has("dirname") && (has("$0") || has("${0}") || has("BASH_SOURCE")) && !has("..") &&
        command.find("dirname") == command.rfind("dirname")) {
      const std::string folder = std::filesystem::path(variables_.script).parent_path().string();
      return folder.empty() ? "." : folder;
    }
    return unknown_part(Doubt::computed, written);
  }

  // Nothing if it is not set.
  std::optional<Words> value_of(std::string_view name) {
    const Words& arguments = variables_.arguments;
    std::optional<Words> items;
    if (name == "@" || name == "*") {
      items = arguments;
    } else if (name == "0") {
      items = Words{{variables_.script}};
    } else if (const std::optional<std::int64_t> position = whole_number({std::string(name)})) {
      const auto index = static_cast<std::size_t>(*position - 1);
      if (index < arguments.size()) items = Words{arguments[index]};
      if (!items && variables_.counts_arguments) items = Words{{""}};
    } else if (name == "#" && variables_.counts_arguments && std::ranges::all_of(arguments, &Word::known)) {
      items = Words{{std::to_string(arguments.size())}};
    } else if (name_length(name) == 0) {
      items = Words{{unknown_part(Doubt::computed, "$" + std::string(name))}};
    } else if (auto variable = variables_.find(name)) {
      items = std::move(variable->items);
    }
    for (const Word& item : items.value_or(Words{})) variables_.spend(item.text.size() + sizeof(Word), line_);
    return items;
  }

  // NAME, NAME[@], NAME[2], NAME:-default, NAME:=default, NAME:+other, NAME:?message or NAME#*=.
  void add_parameter(std::string_view text, std::string_view written, bool quoted) {
    const std::size_t length =
        name_length(text) > 0 ? name_length(text) : std::max<std::size_t>(text.find_first_not_of("0123456789"), 1);
    const std::string name(text.substr(0, length));
    text.remove_prefix(name.size());
    std::optional<Words> items = value_of(name);
    if (text.starts_with("[@]") || text.starts_with("[*]")) {
      text.remove_prefix(3);
    } else if (items && name != "@" && name != "*" && !text.starts_with('[')) {
      items->resize(std::min<std::size_t>(items->size(), 1));
    }
    const bool empty_is_unset = text.starts_with(':');
    const char operation = text.size() > (empty_is_unset ? 1 : 0) ? text[empty_is_unset ? 1 : 0] : ' ';
    if (text.empty() || operation == '?') {
      add_items(items, text.empty() ? written : "$" + name, quoted);
      return;
    }
    if (text == "#*=" && items && items->size() == 1 && items->front().known()) {  // the value in `--name=value`
      return add_value(items->front().text.substr(items->front().text.find('=') + 1), quoted);
    }
    const bool may_be_empty = items && !items->empty() && items->front().text.starts_with('\0');
    if (std::string_view("-=+").find(operation) == std::string_view::npos || (may_be_empty && operation == '+')) {
      append(unknown_part(Doubt::computed, written));
      return;
    }
    const bool is_set =
        items && !items->empty() && !items->front().unset() && !(empty_is_unset && items->front().text.empty());
    if (is_set != (operation == '+')) {
      if (is_set) add_items(items, written, quoted);
      return;
    }
    const std::string other = inner_text(text.substr(empty_is_unset ? 2 : 1));
    if (operation == '=') variables_.set(name, {{other, line_}});
    add_value(other, quoted);
  }

  Variables& variables_;
  int line_;
  bool splits_;
  std::size_t depth_;
  Words fields_;
  bool open_ = false;  // more text may be appended to the last field
};

}  // namespace

Words Variables::fields(const Word& written) { return Expansion(*this, written.line, true).expand(written.text); }

Word Variables::text(const Word& written) {
  return {Expansion(*this, written.line, false).expand_whole(written.text), written.line};
}

}  // namespace memplan
