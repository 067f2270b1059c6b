#include "families/reading/config_reader.h"

#include <fmt/format.h>

#include <utility>

#include "base/errors.h"
#include "base/limits.h"

namespace memplan {

ConfigReader::ConfigReader(const Value& config, const Families& families) : config_(&config), families_(&families) {
  if (config.get<Value::Object>() == nullptr) throw InputError("a model's config must be an object");
}

ConfigReader::ConfigReader(const Value* config, const Families& families, std::string prefix)
    : config_(config), families_(&families), prefix_(std::move(prefix)) {}

ConfigReader ConfigReader::nested(std::string_view key) const {
  const Value* value = find(key);
  if (value != nullptr && value->get<Value::Object>() == nullptr) reject(key, "must be an object");
  return {value, *families_, fmt::format("{}{}.", prefix_, key)};
}

const Value* ConfigReader::member(std::string_view key) const {
  return config_ != nullptr ? config_->find(key) : nullptr;
}

const Value* ConfigReader::find(std::string_view key) const {
  const Value* value = member(key);
  return value != nullptr && !value->is_null() ? value : nullptr;
}

bool ConfigReader::is_set(std::string_view key) const {
  const Value* value = find(key);
  return value != nullptr && *value != Value(false) && *value != Value(0) && *value != Value(0.0);
}

bool ConfigReader::is_null(std::string_view key) const { return member(key) != nullptr && find(key) == nullptr; }

std::string ConfigReader::locate(std::string_view key) const {
  const Value* value = member(key);
  if (value == nullptr || value->line() == 0) return fmt::format("the model's {}{}", prefix_, key);
  return fmt::format("line {}: the model's {}{}", value->line(), prefix_, key);
}

void ConfigReader::reject(std::string_view key, std::string_view problem) const {
  throw InputError(fmt::format("{} {}", locate(key), problem));
}

void ConfigReader::refuse(std::string_view key) const {
  throw Unsupported(fmt::format("{} has a value that is not modelled", locate(key)));
}

std::int64_t ConfigReader::integer(std::string_view key, std::int64_t fallback, std::int64_t least,
                                   std::int64_t most) const {
  const Value* value = find(key);
  if (value == nullptr) return fallback;
  const auto* number = value->get<std::int64_t>();
  if (number == nullptr || *number < least || *number > most) {
    reject(key, fmt::format("must be a whole number from {} to {}", least, most));
  }
  return *number;
}

std::int64_t ConfigReader::size(std::string_view key, std::int64_t fallback, std::int64_t most) const {
  return integer(key, fallback, 1, most);
}

std::int64_t ConfigReader::count(std::string_view key, std::int64_t fallback) const {
  return integer(key, fallback, 0, limits::width);
}

double ConfigReader::number(std::string_view key, double fallback) const {
  const Value* value = find(key);
  if (value == nullptr) return fallback;
  if (const auto* whole = value->get<std::int64_t>()) return static_cast<double>(*whole);
  if (value->get<double>() == nullptr) reject(key, "must be a number");
  return *value->get<double>();
}

double ConfigReader::fraction(std::string_view key, double fallback) const {
  const double value = number(key, fallback);
  if (!(value >= 0 && value <= 1)) reject(key, "must be a number from 0 to 1");
  return value;
}

bool ConfigReader::flag(std::string_view key, bool fallback) const {
  const Value* value = find(key);
  if (value == nullptr) return fallback;
  if (value->get<bool>() == nullptr) reject(key, "must be true or false");
  return *value->get<bool>();
}

std::string ConfigReader::text(std::string_view key, std::string_view fallback) const {
  const Value* value = find(key);
  if (value == nullptr) return std::string(fallback);
  if (value->get<std::string>() == nullptr) reject(key, "must be text");
  return *value->get<std::string>();
}

std::vector<std::string> ConfigReader::texts(std::string_view key) const {
  std::vector<std::string> result;
  const Value* value = find(key);
  if (value == nullptr) return result;
  if (value->get<Value::Array>() == nullptr) reject(key, "must be a list of text");
  for (const Value& item : *value->get<Value::Array>()) {
    if (item.get<std::string>() == nullptr) reject(key, "must be a list of text");
    result.push_back(*item.get<std::string>());
  }
  return result;
}

std::vector<std::int64_t> ConfigReader::counts(std::string_view key) const {
  std::vector<std::int64_t> result;
  const Value* value = find(key);
  if (value == nullptr) return result;
  constexpr std::string_view problem = "must be a list of whole numbers from 0 to 1048576";
  if (value->get<Value::Array>() == nullptr) reject(key, problem);
  for (const Value& item : *value->get<Value::Array>()) {
    const auto* whole = item.get<std::int64_t>();
    if (whole == nullptr || *whole < 0 || *whole > limits::width) reject(key, problem);
    result.push_back(*whole);
  }
  return result;
}

std::int64_t ConfigReader::length(std::string_view key) const {
  const Value* value = find(key);
  if (value == nullptr || value->get<Value::Array>() == nullptr) return 0;
  const auto items = static_cast<std::int64_t>(value->get<Value::Array>()->size());
  if (items > limits::layers) reject(key, fmt::format("must have at most {} items", limits::layers));
  return items;
}

std::optional<DType> ConfigReader::dtype() const {
  const std::string name = text("dtype", text("torch_dtype", ""));
  for (const DType dtype : {DType::bfloat16, DType::float16, DType::float32}) {
    if (name == name_of(dtype)) return dtype;
  }
  return std::nullopt;
}

}  // namespace memplan
