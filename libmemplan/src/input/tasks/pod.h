#pragma once

#include <vector>

#include "input/tasks/task.h"

// The parts of a Kubernetes pod's spec.
namespace memplan {

struct Pod {
  TaskField spec;
  TaskField container;  // the one that trains
};

// From a Pod or a template. Takes the container that asks for cards, or else the first.
Pod pod_of(const TaskField& pod, Request& request);

TaskNode node_of(const Pod& pod, Request& request);
// Sets `shm_size`, unless only the pod's memory limits it.
void add_shared_memory(const Pod& pod, const Command& context, Request& request);

// `context` has the variables that a controller sets, and `objects` are the file's others, for their ConfigMaps.
Command command_of(const Pod& pod, Command context, const std::vector<TaskField>& objects, Request& request);

}  // namespace memplan
