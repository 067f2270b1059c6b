#include "base/text.h"
#include "input/setting_table.h"
#include "report/schema.h"

// Objects are left open, since keys that cannot change memory may stand in any of them.
namespace memplan::report {
namespace {

// Every setting also takes null, which removes it.
Value json_types_of(Type type) {
  switch (type) {
    case Type::boolean: return Value::Array{"boolean", "null"};
    case Type::integer: return Value::Array{"integer", "null"};
    case Type::number: return Value::Array{"number", "null"};
    case Type::size: return Value::Array{"integer", "string", "null"};
    case Type::lengths:
    case Type::list: return Value::Array{"array", "string", "null"};
    case Type::sides: return Value::Array{"array", "integer", "string", "null"};
    case Type::file: return Value::Array{"object", "string", "null"};
    default: return Value::Array{"string", "null"};
  }
}

Value::Array words_taken_by(const Setting& setting) {
  Value::Array words;
  for (const std::string& word : split(setting.choices, " =")) {
    words.emplace_back(word);
    if (word == "true" || word == "false") words.emplace_back(word == "true");
  }
  return words;
}

Value values_taken_by(const Setting& setting) {
  if (setting.type == Type::any) return Value::Object{};
  Value::Array words = words_taken_by(setting);
  if (setting.type == Type::choice) {
    words.emplace_back();
    return Value::Object{{"enum", words}};
  }
  Value typed = Value::Object{{"type", json_types_of(setting.type)}};
  if (setting.type == Type::integer || setting.type == Type::size) {
    typed["minimum"] = setting.least;
    if (setting.most < limits::bytes) typed["maximum"] = setting.most;
  }
  if (words.empty()) return typed;
  return Value::Object{{"anyOf", Value::Array{typed, Value::Object{{"enum", words}}}}};
}

Value& property_at(Value& schema, std::string_view path) {
  Value* property = &schema;
  for (const std::string& name : split(path, ".")) property = &(*property)["properties"][name];
  return *property;
}

// Its other spellings, and those that a prefix gives it inside its own object (fsdp_config.fsdp_version).
std::vector<std::string> other_paths_of(const Setting& setting) {
  std::vector<std::string> paths = split(setting.spellings, " ");
  std::erase_if(paths, [](const std::string& path) { return path.starts_with("env."); });  // always text
  for (const KeyPrefix& prefix : key_prefixes()) {
    if (!prefix.meant.empty() && prefix.written.starts_with(prefix.meant) && setting.name.starts_with(prefix.meant)) {
      paths.push_back(std::string(prefix.written).append(setting.name.substr(prefix.meant.size())));
    }
  }
  return paths;
}

}  // namespace

Value request_schema() {
  Value schema = Value::Object{
      {"$schema", schema_dialect},
      {"title", "memplan request"},
      {"description", "The settings in their usual form. memplan also reads looser ones, such as numbers in quotes."},
      {"type", "object"}};
  for (const Setting& setting : declared_settings) {
    const std::string definition(setting.name);
    Value& defined = schema["$defs"][definition];
    defined = setting.name.starts_with("env.") ? Value::Object{} : values_taken_by(setting);
    defined["description"] = setting.help;
    if (!default_of(setting).is_null()) defined["default"] = default_of(setting);
    property_at(schema, setting.name)["$ref"] = "#/$defs/" + definition;
    for (const std::string& path : other_paths_of(setting)) property_at(schema, path)["$ref"] = "#/$defs/" + definition;
  }
  return schema;
}

}  // namespace memplan::report
