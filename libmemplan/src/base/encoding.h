#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

namespace memplan {

struct Encoding {
  const char* name;            // as iconv knows it
  std::string_view mark;       // the byte-order mark that announces it
  std::string_view line_feed;  // one code unit
};

// The one whose mark begins `bytes`, or else UTF-8 with an empty mark.
const Encoding& encoding_of(std::string_view bytes);

// A file's bytes as UTF-8 with "\n" line ends. Throws InputError if they hold a NUL, or have no byte-order mark and are
// not UTF-8. A mark leaves no doubt about the encoding, so after one a broken character only becomes U+FFFD.
std::string decode_text(std::string_view bytes, const std::string& source);

// Gives the text to stand for the malformed code unit at this offset, or throws.
using OnMalformed = std::function<std::string(std::size_t offset)>;

// `bytes`, which should be UTF-8, with each byte that is not replaced.
std::string valid_utf8(std::string_view bytes, const OnMalformed& replace);

}  // namespace memplan
