// A container's variables and command, as the kubelet expands them.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "input/request.h"
#include "input/shell/variables.h"
#include "input/tasks/pod.h"

namespace memplan {
namespace {

class ContainerReader {
 public:
  ContainerReader(Command context, const std::vector<TaskField>& objects, Request& request)
      : command_(std::move(context)), objects_(objects), request_(request) {}

  Command read(const Pod& pod) {
    const TaskField& container = pod.container;
    if (container["workingDir"]) command_.change_folder(container["workingDir"].word());
    for (const TaskField& source : container["envFrom"].items()) read_all_variables_of(source);
    for (const TaskField& variable : container["env"].items()) read_variable(variable);
    for (const char* part : {"command", "args"}) {
      for (const TaskField& word : container[part].items()) command_.words.push_back(expanded(word));
    }
    if (!container["command"]) doubt_entrypoint(container["command"]);
    for (const TaskField& volume : pod.spec["volumes"].items()) doubt_files_of(volume["configMap"]);
    return std::move(command_);
  }

 private:
  std::optional<TaskField> config_map(const TaskField& reference) const {
    if (!reference) return std::nullopt;
    const std::string name = reference["name"].text();
    const auto found = std::ranges::find_if(objects_, [&](const TaskField& object) {
      return object["kind"].text() == "ConfigMap" && object["metadata"]["name"].text() == name;
    });
    return found != objects_.end() ? std::optional((*found)["data"]) : std::nullopt;
  }

  void doubt_files_of(const TaskField& volume) {
    for (const TaskField& item : volume["items"].items())
      doubt_if_read(item, item["path"].text(), command_.words, request_);
    const std::optional<TaskField> data = volume["items"] ? std::nullopt : config_map(volume);
    if (!data) return;
    for (const TaskField& file : data->members()) doubt_if_read(file, file.key(), command_.words, request_);
  }

  void read_all_variables_of(const TaskField& source) {
    if (const std::optional<TaskField> data = config_map(source["configMapRef"])) {
      for (const TaskField& variable : data->members())
        set(source["prefix"].text() + variable.key(), variable.word(), source);
      return;
    }
    request_.add_notice({.id = "variables-not-read",
                         .message = source.where() + ": the variables that this sets are not in the file; put its "
                                                     "ConfigMap there, or name each variable under `env`",
                         .unknown = "the variables at " + place(source.source(), source.line())});
  }

  void read_variable(const TaskField& variable) {
    const std::string name = variable["name"].text();
    if (!variable["valueFrom"]) return set(name, expanded(variable["value"]), variable);
    const TaskField reference = variable["valueFrom"]["configMapKeyRef"];
    const std::optional<TaskField> data = config_map(reference);
    const std::optional<TaskField> value = data ? std::optional((*data)[reference["key"].text()]) : std::nullopt;
    set(name, value && *value ? value->word() : unknown_variable(name, variable.line()), variable);
  }

  void set(const std::string& name, Word value, const TaskField& at) {
    spend(name.size() + value.text.size(), at);
    command_.environment[name] = std::move(value);
  }

  void spend(std::size_t bytes, const TaskField& at) {
    spent_ += bytes + 1;
    if (spent_ > limits::json_bytes)
      at.fail(fmt::format("expands to more than the limit of {} MiB", limits::json_bytes >> 20));
  }

  // $(NAME) is a variable set before it, and $$ is one dollar.
  Word expanded(const TaskField& field) {
    const std::string written = field.text();
    std::string text;
    for (std::string_view rest = written; !rest.empty();) {
      const std::size_t length = rest.starts_with("$(") ? name_length(rest.substr(2)) : 0;
      const auto variable = length > 0 && rest.substr(2 + length).starts_with(')')
                                ? command_.environment.find(rest.substr(2, length))
                                : command_.environment.end();
      if (variable != command_.environment.end()) {
        spend(variable->second.text.size(), field);
        text += variable->second.text;
        rest.remove_prefix(length + 3);
      } else {
        text += rest[0];
        rest.remove_prefix(rest.starts_with("$$") ? 2 : 1);
      }
    }
    return {std::move(text), field.line()};
  }

  // Many images run their arguments as a command, but only the image can tell.
  void doubt_entrypoint(const TaskField& missing) {
    if (command_.words.empty() || is_option(command_.words[0])) {
      missing.fail("is missing, and the image's entrypoint is unknown; write it here");
    }
    request_.add_notice({.id = "script-not-read",
                         .message = missing.where() + ": is missing, so the image's entrypoint is taken to run `args` "
                                                      "as they are. If it does, give --script_follows_options",
                         .unknown = "what the image's entrypoint does",
                         .of_launched_script = true});
  }

  Command command_;
  const std::vector<TaskField>& objects_;
  Request& request_;
  std::size_t spent_ = 0;
};

}  // namespace

Command command_of(const Pod& pod, Command context, const std::vector<TaskField>& objects, Request& request) {
  return ContainerReader(std::move(context), objects, request).read(pod);
}

}  // namespace memplan
