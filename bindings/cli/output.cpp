#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "commands.h"

namespace cli {
namespace {

bool write_all(std::FILE* file, std::string_view bytes) {
  return std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() && std::fflush(file) == 0;
}

}  // namespace

void print(std::string_view text) {
  if (!write_all(stdout, text))
    throw Failure("cannot write to standard output: " + std::generic_category().message(errno));
}

void expect_replaceable(const std::string& path, std::string_view kind, std::string_view mark) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored) || std::filesystem::is_empty(path, ignored)) return;
  std::string start(256, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), static_cast<std::streamsize>(start.size()));
  if (start.find(mark) != std::string::npos) return;
  throw Failure(path + ": exists and is not " + std::string(kind) + " that memplan wrote, so it is never overwritten");
}

std::string json_text(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string json = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < ' ' || c == '"' || c == '\\') {
      json.append("\\u00").append({digits[byte / 16], digits[byte % 16]});
    } else {
      json += c;
    }
  }
  return json + '"';
}

void complain(std::string_view message) {
  std::string line = "memplan: ";
  for (const char c : message) line += static_cast<unsigned char>(c) < ' ' || c == '\x7f' ? '?' : c;
  write_all(stderr, line + '\n');
}

}  // namespace cli
