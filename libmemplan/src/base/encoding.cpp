#include "base/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <new>
#include <system_error>
#include <type_traits>

#include "base/errors.h"
#include "base/text.h"

namespace memplan {
namespace {

using namespace std::string_view_literals;

constexpr Encoding unmarked{"UTF-8", "", "\n"};
// UTF-32LE comes before UTF-16LE, whose mark begins its own.
constexpr Encoding marked[] = {
    {"UTF-8", "\xEF\xBB\xBF", "\n"},
    {"UTF-32LE", "\xFF\xFE\0\0"sv, "\n\0\0\0"sv},
    {"UTF-32BE", "\0\0\xFE\xFF"sv, "\0\0\0\n"sv},
    {"UTF-16LE", "\xFF\xFE", "\n\0"sv},
    {"UTF-16BE", "\xFE\xFF", "\0\n"sv},
};

using Converter = std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)>;

Converter open_converter(const Encoding& from) {
  iconv_t converter = iconv_open("UTF-8", from.name);
  if (reinterpret_cast<std::intptr_t>(converter) != -1) return {converter, iconv_close};
  if (errno == ENOMEM) throw std::bad_alloc();
  throw std::system_error(errno, std::generic_category(), std::string("iconv cannot read ") + from.name);
}

// Bytes after the last whole code unit are dropped: `echo >> file` leaves one in UTF-16.
std::string to_utf8(std::string_view bytes, const Encoding& from, const OnMalformed& replace) {
  const std::size_t unit = from.line_feed.size();
  // Every cell of every table passes here, and opening a converter takes a lock.
  if (unit == 1 && std::ranges::all_of(bytes, [](unsigned char byte) { return byte < 0x80; }))
    return std::string(bytes);

  std::string input(bytes.substr(0, bytes.size() - bytes.size() % unit));
  // glibc lets the codes above U+10FFFF through, so their first byte is made one that it refuses.
  for (std::size_t at = 0; unit == 1 && at < input.size(); ++at) {
    if (bytes.substr(at, 2) >= "\xF4\x90") input[at] = '\xFF';
  }
  const Converter converter = open_converter(from);
  std::string text;
  std::string piece(input.size() / 2 * 3 + 1, '\0');  // UTF-16 grows most, from two bytes to three
  char* next = input.data();
  for (std::size_t left = input.size(); left > 0; next += unit, left -= unit) {
    char* end = piece.data();
    std::size_t room = piece.size();
    iconv(converter.get(), &next, &left, &end, &room);
    text.append(piece.data(), end);
    if (left == 0) break;
    text += replace(input.size() - left);
  }
  return text;
}

void unify_line_ends(std::string& text) {
  std::size_t kept = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] == '\n') continue;
    text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
}

[[noreturn]] void refuse_bytes(const std::string& source, std::string before) {
  unify_line_ends(before);
  const auto line = static_cast<int>(std::ranges::count(before, '\n')) + 1;
  throw InputError(place(source, line) + ": is not UTF-8 text; save it as UTF-8");
}

}  // namespace

const Encoding& encoding_of(std::string_view bytes) {
  const auto* found = std::ranges::find_if(marked, [&](const Encoding& each) { return bytes.starts_with(each.mark); });
  return found != std::end(marked) ? *found : unmarked;
}

std::string decode_text(std::string_view bytes, const std::string& source) {
  const Encoding& encoding = encoding_of(bytes);
  std::string text = to_utf8(bytes.substr(encoding.mark.size()), encoding, [&](std::size_t offset) {
    if (encoding.mark.empty()) refuse_bytes(source, std::string(bytes.substr(0, offset)));
    return "\xEF\xBF\xBD";
  });
  if (const std::size_t nul = text.find('\0'); nul != std::string::npos) refuse_bytes(source, text.substr(0, nul));
  unify_line_ends(text);
  return text;
}

std::string valid_utf8(std::string_view bytes, const OnMalformed& replace) { return to_utf8(bytes, unmarked, replace); }

}  // namespace memplan
