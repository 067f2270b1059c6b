#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace memplan {

std::string lowercase(std::string_view text);
std::string_view trim(std::string_view text);
// The trimmed, non-empty pieces between any of the separators.
std::vector<std::string> split(std::string_view text, std::string_view separators);
std::string join(const std::vector<std::string>& words, std::string_view separator);

bool same_ignoring_case(std::string_view a, std::string_view b);
// The number that the whole text spells, such as "-2", "1e-4" or "1_000".
std::optional<double> parse_number(std::string_view text);

template <class Visit>
void for_each_word(std::string_view words, char separator, Visit visit) {
  while (!words.empty()) {
    const std::size_t end = words.find(separator);
    visit(words.substr(0, end));
    words.remove_prefix(end == std::string_view::npos ? words.size() : end + 1);
  }
}

// For messages: a user's text in quotes, on one line and cut short if long.
std::string quote(std::string_view text);
// For messages: "source:line", or the source alone if the line is 0.
std::string place(std::string_view source, int line);

bool is_listed(std::string_view name, std::string_view names);  // `names` has spaces between them
// Whether a source of settings is a Python script or a notebook.
bool is_script(std::string_view source);

}  // namespace memplan
