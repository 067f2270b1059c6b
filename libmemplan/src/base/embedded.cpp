#include "base/embedded.h"

#include <algorithm>

#include "base/json.h"

namespace memplan {

Value read_data(std::string_view name) {
  const std::string path = "libmemplan/data/" + std::string(name);
  const std::span<const EmbeddedFile> files = builtin_data();
  const auto found = std::ranges::find(files, path, &EmbeddedFile::file);
  if (found == files.end()) throw std::logic_error(path + " is not compiled in");
  return parse_json(found->json, path);
}

const Value& data_field(const Value& object, std::string_view key) {
  const Value* value = object.find(key);
  if (value == nullptr) throw std::logic_error("libmemplan/data: no " + std::string(key));
  return *value;
}

}  // namespace memplan
