// SkyPilot's tasks: `setup` and `run` are shell scripts, and `resources` may list alternatives.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "base/text.h"
#include "input/document.h"
#include "input/file_kinds.h"
#include "input/request.h"
#include "input/tasks/task.h"
#include "input/unknown_value.h"

namespace memplan {
namespace {

struct Accelerator {
  Word type;
  double count = 1;
};

// "A100", "A100:8", or by size: "80GB+:8", "nvidia:80GB+".
Accelerator accelerator_in(const std::string& text, const TaskField& field) {
  const std::size_t colon = text.rfind(':');
  const std::optional<double> count =
      colon != std::string::npos ? parse_number(trim(text.substr(colon + 1))) : std::nullopt;
  if (count && !(*count > 0 && *count <= limits::cards_per_process)) {
    field.fail(fmt::format("expected up to {} cards, as in 'A100:8', not {}", limits::cards_per_process, quote(text)));
  }
  return {{count ? text.substr(0, colon) : text, field.line()}, count.value_or(1)};
}

void collect_accelerators(const TaskField& field, std::vector<Accelerator>& found) {
  if (field.holds<Value::Array>()) {
    for (const TaskField& item : field.items()) collect_accelerators(item, found);
  } else if (field.holds<Value::Object>()) {  // {A100: 8}, or the set {A100:8, H100:8}
    for (const TaskField& member : field.members()) {
      found.push_back(accelerator_in(member ? member.key() + ':' + member.text() : member.key(), member));
    }
  } else if (field) {
    found.push_back(accelerator_in(field.text(), field));
  }
  if (found.size() > limits::settings)
    field.fail(fmt::format("more than the limit of {} alternatives", limits::settings));
}

// "256", or "256+" for at least that. The unit is GiB unless one is written, and every unit is binary.
double skypilot_bytes(const TaskField& field) {
  std::string text = lowercase(trim(field.text()));
  if (text.ends_with('+')) text.pop_back();
  const std::size_t unit_start = std::min(text.find_first_of("kmgtp"), text.size());
  const std::string unit = unit_start < text.size() ? text.substr(unit_start) : "gb";
  const std::optional<double> number = parse_number(trim(text.substr(0, unit_start)));
  if (!number || *number < 0 || !is_listed(unit.substr(1), "b i")) {
    field.fail("expected a size such as '64' or '64GB+', not " + quote(field.text()));
  }
  return *number * std::pow(KiB, 1 + std::string_view("kmgtp").find(unit[0]));
}

void set_accelerators(const std::vector<Accelerator>& accelerators, const Command& context, TaskNode& node,
                      Request& request) {
  const auto [fewest, most] = std::ranges::minmax(accelerators, {}, &Accelerator::count);
  const std::string where = place(context.source, fewest.type.line) + ": accelerators";
  for (const Accelerator& each : accelerators) {
    if (lowercase(each.type.text).starts_with("tpu")) request.add_refusal("accelerators", where, "training on a TPU");
    node.card_types.push_back(each.type);
  }
  if (std::ceil(fewest.count) == std::ceil(most.count)) {
    node.cards = Word{fmt::format("{}", std::ceil(most.count)), fewest.type.line};
  } else {
    request.add_notice({std::string(unknown_value),
                        where + ": the alternatives differ in their number of cards; give it with --visible_gpus",
                        "visible_gpus"});
  }
  if (fewest.count < 1) {
    request.add_notice({std::string(unknown_value),
                        where + ": the memory of a part of a card is unknown; give it with --gpu_memory",
                        "gpu_memory"});
  }
}

// What holds whichever alternative is taken.
TaskNode skypilot_node(const TaskField& resources, const Command& context, Request& request) {
  std::vector<TaskField> alternatives = resources[resources["ordered"] ? "ordered" : "any_of"].items();
  if (alternatives.empty()) alternatives.push_back(resources);
  TaskNode node;
  std::vector<Accelerator> accelerators;
  double least_memory = limits::bytes;
  bool all_name_machines = true;
  for (const TaskField& alternative : alternatives) {
    const auto field = [&](std::string_view key) { return alternative[key] ? alternative[key] : resources[key]; };
    collect_accelerators(field("accelerators"), accelerators);
    if (field("instance_type")) node.machine_types.push_back(field("instance_type").word());
    all_name_machines = all_name_machines && field("instance_type");
    const TaskField memory = field("memory");
    const double bytes = memory ? skypilot_bytes(memory) : 0;
    if (bytes <= 0 || bytes > least_memory) continue;
    least_memory = bytes;
    node.memory = Word{fmt::format("{:.0f}", bytes), memory.line()};
  }
  if (!all_name_machines) node.machine_types.clear();
  if (!accelerators.empty()) set_accelerators(accelerators, context, node, request);
  return node;
}

void set_skypilot_variables(const TaskField& task, const TaskNode& node, NamedWords& variables) {
  for (const TaskField& variable : task["envs"].members()) {  // one without a value is given to `sky launch`
    variables[variable.key()] = variable ? variable.word() : unknown_variable(variable.key(), variable.line());
  }
  if (task["secrets"].holds<Value::Object>()) {
    for (const TaskField& secret : task["secrets"].members())
      variables[secret.key()] = unknown_variable(secret.key(), secret.line());
  }
  for (const char* name :
       {"SKYPILOT_NODE_RANK", "SKYPILOT_NODE_IPS", "SKYPILOT_TASK_ID", "SKYPILOT_NUM_GPUS_PER_NODE"}) {
    variables[name] = unknown_variable(name, task.line());
  }
  if (node.cards) variables["SKYPILOT_NUM_GPUS_PER_NODE"] = *node.cards;
  const TaskField nodes = task["num_nodes"];
  variables["SKYPILOT_NUM_NODES"] = {std::to_string(nodes.count_or(1)), nodes.line()};
}

// The lines of a block of text keep their numbers in the file.
Command in_bash(const TaskField& script, Command command) {
  const std::string text = script.text();
  const bool is_block = trim(text).find('\n') != std::string_view::npos || text.ends_with('\n');
  const std::string above(static_cast<std::size_t>(std::max(script.line() - (is_block ? 0 : 1), 0)), '\n');
  command.words = {{"bash", script.line()}, {"-c", script.line()}, {above + text}};
  return command;
}

}  // namespace

bool is_skypilot(const Value& document) {
  const auto has = [&](std::string_view key) { return document.find(key) != nullptr; };
  const Value* run = document.find("run");
  const Value* resources = document.find("resources");
  if (resources != nullptr && resources->find("accelerators") != nullptr) return true;
  return run != nullptr && run->get<std::string>() != nullptr &&
         std::ranges::any_of(split("resources setup envs num_nodes workdir file_mounts", " "), has);
}

void read_skypilot(const Value& document, const LayerOptions& origin, Request& request) {
  const TaskField task(document, origin.source);
  if (!task["run"]) task["run"].fail("is missing, so this SkyPilot task starts no job");
  reject_stray_settings(task);
  Command context = task_context(origin, request);
  if (const TaskField workdir = task["workdir"]; workdir.holds<std::string>()) {
    const std::filesystem::path folder =
        locate(context.files.expand_home(workdir.text()).string(), origin.folder, context.files);
    // "." is wherever `sky launch` is run, which may well be the file's folder.
    context.changed_folder = workdir.text() != "." && context.files.is_folder(folder);
    if (context.changed_folder) context.folder = folder;
  }
  const TaskNode node = skypilot_node(task["resources"], context, request);
  add_task_node(node, "SkyPilot's", context, request);
  set_skypilot_variables(task, node, context.environment);
  for (const TaskField& mount : task["file_mounts"].members()) {
    const std::string name = std::filesystem::path(mount.key()).filename().string();
    const bool is_the_local_one =
        mount.holds<std::string>() && std::filesystem::path(mount.text()).lexically_normal() == name;
    if (!is_the_local_one) doubt_if_read(mount, name, {task["run"].word()}, request);
  }
  read_task_commands({in_bash(task["setup"], context), in_bash(task["run"], context)}, task["run"], request);
}

}  // namespace memplan
