#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "input/launch/command.h"
#include "input/tasks/task_field.h"

// What the files of Kubernetes and SkyPilot share: commands that run elsewhere, on nodes that the file describes.
namespace memplan {

// What a task asks of each node. Every word has its line.
struct TaskNode {
  std::optional<Word> cards;   // how many
  Words card_types;            // of which it gets any one
  Words machine_types;         // likewise
  std::optional<Word> memory;  // in bytes
};

// `scheduler` is its name as an owner: "SkyPilot's".
void add_task_node(const TaskNode& node, std::string_view scheduler, const Command& context, Request& request);

// For a file that the task puts in place, if the words name it.
void doubt_if_read(const TaskField& mount, const std::string& name, const Words& words, Request& request);

// Throws InputError for a setting among the task's own keys, where it would reach nothing.
void reject_stray_settings(const TaskField& task);

// A command without words yet, for a file's task.
Command task_context(const LayerOptions& origin, const Request& request);
// A variable whose value only the running job has.
Word unknown_variable(const std::string& name, int line);
// Reads the job that one of the commands starts. `field` is blamed if none does.
void read_task_commands(const std::vector<Command>& commands, const TaskField& field, Request& request);

}  // namespace memplan
