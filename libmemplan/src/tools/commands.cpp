#include "tools/commands.h"

#include <algorithm>

#include "base/limits.h"
#include "base/text.h"

namespace memplan {

void require_train(const Command& command) {
  if (command.words.size() < 2 || command.words[1].text != "train")
    command.fail(command.words[0], "expected `" + program_name(command.words[0]) + " train`");
}

void set_override(Value& overrides, const std::string& key, const Word& word) {
  overrides[key] = word.text == "null" || word.text == "None" ? Value{} : Value(word.shown());
  overrides[key].set_line(word.line);
}

void set_overrides(Value& overrides, const Options& options, const Command& command, Request& request) {
  for (const Option& option : options) {
    const bool negated = option.values.empty() && option.name.starts_with("no_");
    Word value = option.values.empty() ? Word{negated ? "false" : "true", option.line} : option.values[0];
    for (std::size_t i = 1; i < option.values.size(); ++i) {
      if (option.values[i].known()) {
        value.text += ',' + option.values[i].text;
      } else {
        report_unknown_options(command, option.values[i], request);
      }
    }
    set_override(overrides, option.name.substr(negated ? 3 : 0), value);
  }
}

void add_named_recipe(const Tool& tool, const Command& command, const Word& name, const Value& overrides,
                      Request& request) {
  const Value keys = read_named_file(command, name, request);
  const std::filesystem::path path = command.path(name);
  request.add_recipe(tool, keys, {path.string(), path.parent_path()}, overrides, command.source);
}

void imply(const Command& command, const char* key, const char* value, const char* why, Request& request) {
  LayerOptions origin = command.origin();
  origin.implied_by = why;
  request.add_layer(Value::Object{{key, value}}, origin);
}

void add_ranks_of_variables(const Command& command, Request& request) {
  const Word* nodes = variable(command, "NNODES");
  const Word* ranks = variable(command, "NPROC_PER_NODE");
  CommandLayer layer(command, request);
  if (nodes != nullptr) layer.set("num_machines", *nodes);
  if (ranks != nullptr && !counts_cards(*ranks)) {
    const std::int64_t machines = nodes != nullptr ? whole_number(*nodes).value_or(0) : 1;
    const std::int64_t each = whole_number(*ranks).value_or(0);
    if (std::min(machines, each) >= 1 && std::max(machines, each) <= limits::ranks) {
      layer.set("num_processes", machines * each, ranks->line);
    } else {
      layer.set("num_processes", *ranks);
    }
  }
  layer.add(command.origin());
}

const Word* variable(const Command& command, std::string_view name) {
  const auto found = command.environment.find(name);
  return found != command.environment.end() ? &found->second : nullptr;
}

}  // namespace memplan
