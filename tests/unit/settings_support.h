#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <system_error>

#include "input/document.h"
#include "resolve/resolve.h"

namespace memplan::testing {

// A folder of files that lasts as long as one test.
class ScratchFolder {
 public:
  ScratchFolder() { std::filesystem::create_directory(path_); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

  std::filesystem::path write(const std::string& name, const std::string& content) const {
    std::filesystem::create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name, std::ios::binary) << content;
    return path_ / name;
  }

 private:
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("memplan-" + std::to_string(std::random_device()()));
};

// `keys` is the inside of a YAML flow mapping.
inline Value settings_of(const std::string& keys) { return parse_yaml("{" + keys + "}", "test"); }

inline Request llama_request(const std::string& keys = "") {
  Request request;
  request.add_flag("model", "meta-llama/Meta-Llama-3-8B");
  request.add_settings(settings_of(keys), "test");
  return request;
}

inline ResolvedJob resolved(const Request& request) {
  static const Catalog catalog;
  return resolve(request, catalog);
}
inline ResolvedJob resolved(const std::string& keys) { return resolved(llama_request(keys)); }

inline std::string notices_of(const ResolvedJob& result) {
  std::string text;
  for (const Notice& notice : result.notices) text += notice.id + ": " + notice.message + "\n";
  return text;
}

inline bool assumes(const ResolvedJob& result, const std::string& key) {
  return std::any_of(result.assumed.begin(), result.assumed.end(),
                     [&](const Assumption& each) { return each.key == key; });
}

}  // namespace memplan::testing
