#include "input/shell/argument_loops.h"

#include <algorithm>

#include "base/text.h"
#include "input/shell/conditions.h"

namespace memplan {

std::optional<bool> ArgumentLoop::goes_on(Variables& variables) const {
  const Words& arguments = variables.arguments;
  if (!std::ranges::all_of(arguments, &Word::known)) return std::nullopt;
  const std::string& program = head[0].text;
  if (is_listed(program, "[ [[ test")) return evaluate_test(head, variables);
  if (is_listed(program, "true :")) return true;
  if (program == "getopts") return arguments.empty() && head.size() == 3 ? std::optional(false) : std::nullopt;
  std::string sum = program == "let" ? head.back().text : "";
  std::erase_if(sum, [](char c) { return std::string_view(" '\"()").find(c) != std::string_view::npos; });
  return is_listed(sum, "$# $#>0") ? std::optional(!arguments.empty()) : std::nullopt;
}

std::optional<ArgumentLoop> argument_loop_at(std::span<const Statement> statements, Variables& variables) {
  const Words& first = statements[0].words;
  const bool over_arguments =
      first[0].text == "for" && (first.size() == 2 || (first.size() == 4 && first[3].text == "\"$@\""));
  const std::size_t body = over_arguments ? 2 : 3;
  if ((!over_arguments && first[0].text != "while") || statements.size() <= body) return std::nullopt;
  const Statement& head = statements[body - 2];
  const bool always_reached = statements[0].after == Statement::After::anything;
  if (statements[body - 1].words[0].text != "do" || head.negated || !always_reached) return std::nullopt;
  if (over_arguments && name_length(first[1].text) != first[1].text.size()) return std::nullopt;  // for ((...))
  bool reads_options = head.words[0].text == "getopts";
  for (std::size_t at = body, open = 1; at < statements.size(); ++at) {
    const std::string& keyword = statements[at].words[0].text;
    variables.spend(sizeof(Statement), first[0].line);
    reads_options = reads_options || keyword == (over_arguments ? "case" : "shift");
    open += keyword == "do" ? 1 : 0;
    if (keyword != "done" || --open > 0) continue;
    if (!reads_options) break;
    return ArgumentLoop{head.words, statements.subspan(body, at - body), at + 1};
  }
  return std::nullopt;
}

}  // namespace memplan
