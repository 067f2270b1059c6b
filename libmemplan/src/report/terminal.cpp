#include "report/terminal.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/encoding.h"
#include "base/text.h"

namespace memplan::report {
namespace {

bool is_continuation_byte(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80; }

char32_t code_point(std::string_view character) {
  const auto lead = static_cast<unsigned char>(character[0]);
  if (character.size() == 1) return lead;
  char32_t code = lead & (0x7fU >> character.size());
  for (const char byte : character.substr(1)) code = code << 6U | (static_cast<unsigned char>(byte) & 0x3fU);
  return code;
}

std::size_t columns_of(std::string_view text) {
  return text.size() - static_cast<std::size_t>(std::count_if(text.begin(), text.end(), is_continuation_byte));
}

}  // namespace

std::string printable(std::string_view text) {
  const std::string valid =
      valid_utf8(text, [&](std::size_t at) { return fmt::format("\\x{:02x}", static_cast<unsigned char>(text[at])); });
  std::string safe;
  for (std::string_view rest = valid; !rest.empty();) {
    const std::string_view character(rest.begin(),
                                     std::find_if_not(rest.begin() + 1, rest.end(), is_continuation_byte));
    const auto code = static_cast<unsigned>(code_point(character));
    if (code < 0x20 || (code >= 0x7f && code < 0xa0)) {
      safe += fmt::format("\\x{:02x}", code);
    } else if ((code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069)) {
      safe += fmt::format("\\u{:04x}", code);
    } else {
      safe += character;
    }
    rest.remove_prefix(character.size());
  }
  return safe;
}

std::string paragraph(std::string_view label, std::string_view text) {
  std::string lines = printable(label);
  const std::size_t indent = columns_of(lines);
  std::size_t column = indent;
  for (const std::string& word : split(printable(text), " ")) {
    if (column > indent && column + 1 + columns_of(word) > screen_width) {
      lines += '\n' + std::string(indent, ' ');
      column = indent;
    } else if (column > indent) {
      lines += ' ';
      ++column;
    }
    lines += word;
    column += columns_of(word);
  }
  return lines + '\n';
}

std::string table(const std::vector<Row>& rows, std::string_view alignment) {
  std::vector<std::size_t> widths(alignment.size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), columns_of(printable(row[i])));
  }
  std::string lines;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable(row[i]);
      const std::string padding(widths[i] - columns_of(cell), ' ');
      line += alignment[i] == '>' ? padding + cell : cell + padding;
      line += "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    lines += line + '\n';
  }
  return lines;
}

}  // namespace memplan::report
