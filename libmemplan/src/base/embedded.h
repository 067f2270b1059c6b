#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/value.h"

namespace memplan {

// The text of a JSON file that is compiled in. cmake/embed_json.cmake writes the lists.
struct EmbeddedFile {
  std::string_view file;  // its path in the repository
  std::string_view json;
};

std::span<const EmbeddedFile> builtin_models();
std::span<const EmbeddedFile> builtin_families();
std::span<const EmbeddedFile> builtin_learned();
std::span<const EmbeddedFile> builtin_gpus();
std::span<const EmbeddedFile> builtin_nodes();
std::span<const EmbeddedFile> builtin_data();

// Parses a file of libmemplan/data/. This and the next throw std::logic_error for what the build lacks.
Value read_data(std::string_view name);
const Value& data_field(const Value& object, std::string_view key);

template <class T>
const T& data_field(const Value& object, std::string_view key) {
  const T* content = data_field(object, key).get<T>();
  if (content == nullptr) throw std::logic_error("libmemplan/data: wrong type of " + std::string(key));
  return *content;
}

}  // namespace memplan
