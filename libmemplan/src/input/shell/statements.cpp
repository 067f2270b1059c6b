#include "input/shell/statements.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace memplan {
namespace {

constexpr std::size_t nowhere = std::string_view::npos;

std::size_t past(std::string_view text, char closing, std::size_t from) {
  const std::size_t found = text.find(closing, from);
  return found == nowhere ? nowhere : found + 1;
}

std::size_t past_bracket(std::string_view text, std::size_t at, std::size_t depth) {
  const char opening = text[at];
  const char closing = opening == '(' ? ')' : '}';
  for (std::size_t open = 0; at < text.size(); at = end_of_piece(text, at, depth + 1)) {
    if (text[at] == opening) ++open;
    if (text[at] == closing && --open == 0) return at + 1;
  }
  return nowhere;
}

class Splitter {
 public:
  Splitter(std::string_view text, const std::string& source, int fixed_line)
      : text_(text), source_(source), fixed_line_(fixed_line) {}

  std::vector<Statement> split() {
    while (at_ < text_.size()) step();
    if (in_array_) fail("an array's bracket is never closed");
    end_statement();
    return std::move(statements_);
  }

 private:
  int line() const { return fixed_line_ > 0 ? fixed_line_ : line_; }
  [[noreturn]] void fail(const std::string& what) const { throw InputError(place(source_, line()) + ": " + what); }
  bool sees(std::string_view start) const { return text_.substr(at_).starts_with(start); }
  void move_to(std::size_t end) {
    if (end == nowhere) fail("a quote or bracket is never closed");
    end = std::min(end, text_.size());
    const std::string_view passed = text_.substr(at_, end - at_);
    line_ += static_cast<int>(std::count(passed.begin(), passed.end(), '\n'));
    at_ = end;
  }
  bool take(std::string_view start) {
    if (!sees(start)) return false;
    move_to(at_ + start.size());
    return true;
  }
  void skip_blanks() { move_to(std::min(text_.find_first_not_of(" \t", at_), text_.size())); }
  std::size_t end_of_line() const { return std::min(text_.find('\n', at_), text_.size()); }

  void end_statement(Statement::After next = Statement::After::anything) {
    if (current_.words.empty() && !current_.outputs.empty()) current_.words.push_back({":", line()});  // `} > file`
    if (current_.words.empty() && next == Statement::After::anything) return;  // `&&` may end a line
    if (!current_.words.empty()) statements_.push_back(std::move(current_));
    current_ = {{}, next};
  }
  void add_alone(const char* word) {
    end_statement();
    current_.words.push_back({word, line()});
    end_statement();
  }

  void step() {
    if (take(" ") || take("\t") || take("\\\n")) return;
    if (sees("#")) {
      move_to(end_of_line());
    } else if (take("\n")) {
      if (!in_array_ && !in_test()) end_statement();
      skip_here_documents();
    } else if (in_patterns_) {
      step_in_patterns();
    } else if (in_test() && std::string_view("&|<>()").find(text_[at_]) != nowhere) {
      const std::string_view sign = text_.substr(at_, sees("&&") || sees("||") ? 2 : 1);
      push({std::string(sign), line()});
      take(sign);
    } else if (take(";;&") || take(";&")) {
      add_alone(";&");
      in_patterns_ = true;
    } else if (take(";;")) {
      add_alone(";;");
      in_patterns_ = true;
    } else if (take("&&")) {
      end_statement(Statement::After::success);
    } else if (take("||")) {
      end_statement(Statement::After::failure);
    } else if (sees("<") || sees(">") || sees("&>")) {
      skip_redirection();
    } else if (take(";") || take("|&") || take("|")) {
      end_statement();
    } else if (take("&")) {
      end_statement();
      if (!statements_.empty()) statements_.back().in_background = true;
    } else if (sees("(")) {
      open_bracket();
    } else if (take(")")) {
      close_bracket();
    } else {
      add_word();
    }
  }

  bool in_test() const {
    return !current_.words.empty() && current_.words[0].text == "[[" && current_.words.back().text != "]]";
  }

  void push(Word word) {
    if (current_.words.size() >= limits::settings)
      fail(fmt::format("more than the limit of {} words", limits::settings));
    current_.words.push_back(std::move(word));
  }

  void step_in_patterns() {
    if (take("(") || take("|")) return;
    if (take(")")) {
      current_.words.insert(current_.words.begin(), {"in", line()});
      end_statement();
      in_patterns_ = false;
      return;
    }
    Word word = take_word();
    in_patterns_ = !word.text.empty() && (word.text != "esac" || !current_.words.empty());
    if (!word.text.empty()) push(std::move(word));
  }

  Word take_word() {
    const std::size_t start = at_;
    const int first_line = line();
    while (at_ < text_.size() && std::string_view(" \t\n;&|<>()").find(text_[at_]) == nowhere) {
      move_to(end_of_piece(text_, at_));
    }
    return {std::string(text_.substr(start, at_ - start)), first_line};
  }

  void add_word() {
    // The shell would end the command there, and start the job without the rest of its options.
    if (sees("\\ ") && !current_.words.empty() && trim(text_.substr(at_ + 1, end_of_line() - at_ - 1)).empty()) {
      fail("a blank follows the backslash, so the command ends on this line");
    }
    Word word = take_word();
    if ((sees("<") || sees(">")) && word.text.find_first_not_of("0123456789") == nowhere) return;  // 2>
    if (word.text.ends_with('=') && take("(")) {
      word.text += '(';
      in_array_ = true;
    }
    if (current_.words.empty() && word.text == "!") {
      current_.negated = !current_.negated;
      return;
    }
    const bool is_keyword = current_.words.empty() && is_listed(word.text, "if then elif else while until do { }");
    if (word.text == "{" && current_.words.size() == 2 && current_.words[0].text == "function") {
      add_alone("{");
      return;
    }
    const bool ends_case_head = word.text == "in" && current_.words.size() == 2 && current_.words[0].text == "case";
    push(std::move(word));
    in_patterns_ = ends_case_head;
    if (is_keyword || ends_case_head) end_statement();
  }

  void open_bracket() {
    if (sees("((")) {
      const std::size_t start = at_;
      move_to(past_bracket(text_, at_, 0));
      if (current_.words.empty()) current_.words.push_back({"let", line()});
      current_.words.push_back({"'" + std::string(text_.substr(start, at_ - start)) + "'", line()});
      return;
    }
    take("(");
    skip_blanks();
    if (!current_.words.empty() && take(")")) {
      current_.words = {{"function", line()}, current_.words.back()};
      end_statement();
      return;
    }
    ++subshells_;
    add_alone("(");
  }

  void close_bracket() {
    if (std::exchange(in_array_, false)) {
      current_.words.push_back({")", line()});
    } else if (subshells_ > 0) {
      --subshells_;
      add_alone(")");
    }
  }

  void skip_redirection() {
    const bool is_here_document = sees("<<") && !sees("<<<");
    const bool writes = !sees("<") && !sees(">&");
    move_to(std::min(text_.find_first_not_of("<>&|", at_), text_.size()));
    if (is_here_document) take("-");
    if (sees("(")) {
      move_to(past_bracket(text_, at_, 0));
      return;
    }
    skip_blanks();
    Word target = take_word();
    if (writes) current_.outputs.push_back(target);
    std::erase_if(target.text, [](char c) { return c == '\'' || c == '"' || c == '\\'; });
    if (is_here_document) here_ends_.push_back(std::move(target.text));
  }

  void skip_here_documents() {
    for (const std::string& end : std::exchange(here_ends_, {})) {
      for (bool ended = false; !ended && at_ < text_.size(); move_to(end_of_line() + 1)) {
        ended = trim(text_.substr(at_, end_of_line() - at_)) == end;
      }
    }
  }

  std::string_view text_;
  const std::string& source_;
  int fixed_line_;
  std::size_t at_ = 0;
  int line_ = 1;
  bool in_array_ = false;
  bool in_patterns_ = false;
  int subshells_ = 0;
  std::vector<std::string> here_ends_;
  Statement current_;
  std::vector<Statement> statements_;
};

}  // namespace

std::size_t end_of_piece(std::string_view text, std::size_t at, std::size_t depth) {
  if (depth > limits::nesting) return nowhere;
  const char first = text[at];
  if (first == '\\') return std::min(at + 2, text.size());
  if (first == '\'' || first == '`' || first == '\0') return past(text, first, at + 1);
  if (first == '$' && at + 1 < text.size() && (text[at + 1] == '(' || text[at + 1] == '{')) {
    return past_bracket(text, at + 1, depth);
  }
  if (first != '"') return at + 1;
  for (++at; at < text.size(); at = text[at] == '\'' ? at + 1 : end_of_piece(text, at, depth + 1)) {
    if (text[at] == '"') return at + 1;
  }
  return nowhere;
}

std::vector<Statement> split_statements(std::string_view text, const std::string& source, int fixed_line) {
  if (text.size() > limits::yaml_bytes) {
    throw InputError(
        fmt::format("{}: larger than the limit of {} KiB", place(source, fixed_line), limits::yaml_bytes >> 10));
  }
  return Splitter(text, source, fixed_line).split();
}

}  // namespace memplan
