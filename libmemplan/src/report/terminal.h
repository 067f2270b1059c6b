#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// Laying out text for a terminal. All of it goes through `printable`, since much of it is the user's.
namespace memplan::report {

inline constexpr std::size_t screen_width = 100;

// Control characters, marks that reorder text, and bytes that are not UTF-8 become visible escapes such as \x1b.
std::string printable(std::string_view text);

// `label` and then the text, broken between words, with later lines indented to match. Ends in a newline.
std::string paragraph(std::string_view label, std::string_view text);

using Row = std::vector<std::string>;
// One line a row. `alignment` has a '<' or '>' for each column.
std::string table(const std::vector<Row>& rows, std::string_view alignment);

}  // namespace memplan::report
