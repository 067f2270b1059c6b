#include "input/catalog/profile.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/errors.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/nearest.h"
#include "base/text.h"

namespace memplan {
namespace {

constexpr std::int64_t profile_format = 1;

class ProfileReader {
 public:
  ProfileReader(Value root, std::string file) : root_(std::move(root)), file_(std::move(file)) {}

  Profile read() const {
    if (root_.get<Value::Object>() == nullptr) throw InputError(file_ + ": a profile is a JSON object");
    if (field<std::int64_t>("format", "a whole number") != profile_format) {
      fail("format", fmt::format("is not {}, the only profile format that this memplan reads", profile_format));
    }
    const std::string& kind = text("kind");
    if (kind == "model") return model();
    if (kind == "gpu") return gpu();
    if (kind == "node") return node();
    fail("kind", "must be model, gpu or node");
  }

 private:
  ModelProfile model() const {
    allow({"config"});
    field<Value::Object>("config", "an object");
    return {text("name"), aliases(), *root_.find("config"), file_};
  }

  CardProfile gpu() const {
    allow({"memory_gib", "compute_capability", "multiprocessors", "rocm"});
    const bool rocm = root_.find("rocm") != nullptr && field<bool>("rocm", "true or false");
    const Card card{text("name"), compute_capability(), count("multiprocessors", 4096), rocm};
    return {card, aliases(), gibibytes("memory_gib"), source()};
  }

  NodeProfile node() const {
    allow({"gpu", "gpus", "host_memory_gib"});
    return {text("name"), aliases(), text("gpu"), count("gpus", 1024), gibibytes("host_memory_gib"), source()};
  }

  void allow(std::vector<std::string_view> keys) const {
    keys.insert(keys.end(), {"format", "kind", "name", "aliases", "source", "note"});
    for (const auto& [key, value] : *root_.get<Value::Object>()) {
      if (std::find(keys.begin(), keys.end(), key) == keys.end()) fail(key, "is unknown" + did_you_mean(key, keys));
    }
  }

  template <class T>
  const T& field(std::string_view key, std::string_view kind) const {
    const Value* value = root_.find(key);
    if (value == nullptr) fail(key, "is missing");
    if (value->get<T>() == nullptr) fail(key, fmt::format("must be {}", kind));
    return *value->get<T>();
  }

  const std::string& text(std::string_view key) const {
    const auto& value = field<std::string>(key, "text");
    if (value.empty()) fail(key, "is empty");
    return value;
  }

  std::string source() const { return root_.find("source") != nullptr ? text("source") : file_; }

  std::vector<std::string> aliases() const {
    std::vector<std::string> names;
    if (root_.find("aliases") == nullptr) return names;
    for (const Value& alias : field<Value::Array>("aliases", "a list of names")) {
      if (alias.get<std::string>() == nullptr) fail("aliases", "must be a list of names");
      names.push_back(*alias.get<std::string>());
    }
    return names;
  }

  int count(std::string_view key, int most) const {
    const std::int64_t value = field<std::int64_t>(key, "a whole number");
    if (value < 1 || value > most) fail(key, fmt::format("must be from 1 to {}", most));
    return static_cast<int>(value);
  }

  Bytes gibibytes(std::string_view key) const {
    const Value* value = root_.find(key);
    const auto* whole = value != nullptr ? value->get<std::int64_t>() : nullptr;
    const double bytes = (whole != nullptr ? static_cast<double>(*whole) : field<double>(key, "a number")) * GiB;
    const bool in_range = bytes >= 1 && bytes <= static_cast<double>(limits::bytes);
    if (!in_range) fail(key, fmt::format("must be above 0 and at most {}", limits::bytes / GiB));
    return static_cast<Bytes>(bytes);
  }

  int compute_capability() const {
    const Value* value = root_.find("compute_capability");
    const auto* number = value != nullptr ? value->get<double>() : nullptr;
    std::string digits = number != nullptr ? fmt::format("{:.1f}", *number) : text("compute_capability");
    const bool dotted = (digits.size() == 3 || digits.size() == 4) && digits[digits.size() - 2] == '.';
    if (dotted) digits.erase(digits.size() - 2, 1);
    if (!dotted || digits.find_first_not_of("0123456789") != std::string::npos) {
      fail("compute_capability", "must be major.minor, such as \"8.6\"");
    }
    return std::stoi(digits);
  }

  [[noreturn]] void fail(std::string_view key, const std::string& what) const {
    const Value* value = root_.find(key);
    throw InputError(
        fmt::format("{}: the profile's {} {}", place(file_, value != nullptr ? value->line() : 0), quote(key), what));
  }

  Value root_;
  std::string file_;
};

}  // namespace

Profile parse_profile(std::string_view json, const std::string& file) {
  return ProfileReader(parse_json(json, file), file).read();
}

}  // namespace memplan
