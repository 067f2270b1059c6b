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

[[noreturn]] void fail_to_write(const std::string& name) {
  throw Failure("cannot write " + name + ": " + std::generic_category().message(errno));
}

}  // namespace

void print(std::string_view text) {
  if (!write_all(stdout, text)) fail_to_write("to standard output");
}

void write_file(const std::string& path, std::string_view bytes) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) fail_to_write(path);
  const bool written = write_all(file, bytes);
  if (std::fclose(file) != 0 || !written) fail_to_write(path);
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
  std::string quoted = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += static_cast<unsigned char>(letter) < ' ' ? '?' : letter;
  }
  return quoted + '"';
}

void complain(std::string_view message) {
  std::string line = "memplan: ";
  for (const char c : message) line += static_cast<unsigned char>(c) < ' ' || c == '\x7f' ? '?' : c;
  write_all(stderr, line + '\n');
}

}  // namespace cli
