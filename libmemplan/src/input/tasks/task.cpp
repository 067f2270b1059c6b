#include "input/tasks/task.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/scoped.h"
#include "base/text.h"
#include "input/file_kinds.h"
#include "input/launch/card_types.h"
#include "input/launch/launchers.h"
#include "input/request.h"

namespace memplan {
namespace {

std::vector<std::string> distinct_texts(const Words& words) {
  std::vector<std::string> texts;
  for (const Word& word : words) {
    if (std::ranges::count(texts, word.text) == 0) texts.push_back(word.text);
  }
  return texts;
}

}  // namespace

void add_task_node(const TaskNode& node, std::string_view scheduler, const Command& context, Request& request) {
  CommandLayer layer(context, request);
  if (!node.machine_types.empty()) {
    const int line = node.machine_types[0].line;
    LayerOptions origin = context.origin();
    origin.implied_by = fmt::format("{} type of machine in {}", scheduler, place(context.source, line));
    layer.set("node", join(distinct_texts(node.machine_types), " or "), line);
    layer.add(origin);
  }
  if (node.cards) layer.set("visible_gpus", *node.cards);
  if (node.memory) layer.set("host_memory", *node.memory);
  layer.add(context.asking());
  if (node.card_types.empty()) return;
  add_card_types(distinct_texts(node.card_types), fmt::format("{} type of card", scheduler), context.source,
                 node.card_types[0].line, request);
}

void doubt_if_read(const TaskField& mount, const std::string& name, const Words& words, Request& request) {
  const auto names_it = [&](const Word& word) { return word.text.find(name) != std::string::npos; };
  if (!bears_settings(name) || std::ranges::none_of(words, names_it)) return;
  request.add_notice(
      {.id = "mounted-file",
       .message = fmt::format("{}: the job gets its {} from here, but memplan reads the file of that name on this "
                              "machine",
                              mount.where(), quote(name)),
       .unknown = "the mounted " + name});
}

void reject_stray_settings(const TaskField& task) {
  for (const TaskField& member : task.members()) {
    if (member.key() != "num_nodes" && meaning_of(member.key()).setting != nullptr)
      member.fail("is no key of this file; give it in the job's command");
  }
}

Command task_context(const LayerOptions& origin, const Request& request) {
  return {.source = origin.source, .folder = origin.folder, .files = request.environment(), .runs_elsewhere = true};
}

Word unknown_variable(const std::string& name, int line) { return {unknown_part(Doubt::computed, '$' + name), line}; }

void read_task_commands(const std::vector<Command>& commands, const TaskField& field, Request& request) {
  if (request.reads_task) field.fail("a scheduler's file cannot be named by the command of one");
  request.add_task_file(field.source());
  const Scoped reading(request.reads_task, true);
  if (!read_job_among(commands, request)) field.fail(fmt::format("starts no job, as {} does", launchers_in_words()));
}

}  // namespace memplan
