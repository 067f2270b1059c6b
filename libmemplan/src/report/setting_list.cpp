#include <fmt/core.h>

#include "base/text.h"
#include "input/setting_table.h"
#include "report/listing.h"
#include "report/terminal.h"

namespace memplan::report {
namespace {

std::string_view type_word(Type type) {
  switch (type) {
    case Type::boolean: return "boolean";
    case Type::integer: return "integer";
    case Type::number: return "number";
    case Type::size: return "size";
    case Type::text: return "text";
    case Type::choice: return "choice";
    case Type::list: return "list";
    case Type::lengths: return "lengths";
    case Type::sides: return "sides";
    case Type::version: return "version";
    case Type::file: return "file";
    case Type::any: break;
  }
  return "any";
}

std::string setting_help(const Setting& setting) {
  constexpr std::size_t flag_width = 36;
  std::string help(setting.help);
  if (setting.type == Type::choice) help += fmt::format(" One of {}.", join(choices_of(setting), ", "));
  if (!setting.fallback.empty()) help += fmt::format(" Default: {}.", setting.fallback);
  const std::string flag = fmt::format("  --{} ", setting.name);
  if (flag.size() <= flag_width) return paragraph(fmt::format("{:<{}}", flag, flag_width), help);
  return fmt::format("  --{}\n{}", setting.name, paragraph(std::string(flag_width, ' '), help));
}

}  // namespace

Listing list_settings(const Catalog& /*catalog*/) {
  Value::Array items;
  std::string text = "settings (a dot reaches into a nested object; one that is true or false may stand alone):\n";
  for (const Setting& setting : declared_settings) {
    const std::vector<std::string> spellings = split(setting.spellings, " ");
    const std::vector<std::string> choices = choices_of(setting);
    items.emplace_back(Value::Object{{"name", setting.name},
                                     {"type", type_word(setting.type)},
                                     {"default", default_of(setting)},
                                     {"help", setting.help},
                                     {"aliases", Value::Array(spellings.begin(), spellings.end())},
                                     {"choices", Value::Array(choices.begin(), choices.end())}});
    text += setting_help(setting);
  }
  return {items, text};
}

}  // namespace memplan::report
