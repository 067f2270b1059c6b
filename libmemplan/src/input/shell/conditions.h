#pragma once

#include <optional>
#include <string>

#include "input/shell/variables.h"

// Conditions on values that are known. Each gives nothing if only running would tell. Words are as written.
namespace memplan {

// `[ ... ]`, `[[ ... ]]` or `test ...`, with comparisons of text and of whole numbers.
std::optional<bool> evaluate_test(const Words& words, Variables& variables);

// Whether an expanded word matches a pattern, as in `case`.
std::optional<bool> matches_pattern(const Word& subject, const Word& pattern, Variables& variables);
std::optional<bool> matches_glob(const std::string& text, const std::string& glob);

}  // namespace memplan
