// Kubernetes' objects that run pods: which pods, how many, and the variables that their controller sets.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "input/document.h"
#include "input/file_kinds.h"
#include "input/request.h"
#include "input/tasks/pod.h"

namespace memplan {
namespace {

constexpr std::string_view read_workloads = "Job CronJob Pod PyTorchJob";
constexpr std::string_view read_workloads_in_words = "a Job, CronJob, Pod or PyTorchJob";

struct Workload {
  std::vector<TaskField> templates;  // one for each kind of pod
  std::int64_t pods = 1;
  NamedWords variables;
};

// torchrun reads its options from the PET_ variables.
Workload pytorch_job(const TaskField& spec) {
  const TaskField replicas = spec["pytorchReplicaSpecs"];
  Workload job{.pods = 0};
  for (const char* role : {"Master", "Worker"}) {
    const std::int64_t pods = replicas[role] ? replicas[role]["replicas"].count_or(1) : 0;
    if (pods > 0) job.templates.push_back(replicas[role]["template"]);
    job.pods += pods;
  }
  if (job.pods == 0) replicas.fail("has no Master or Worker");
  const TaskField elastic = spec["elasticPolicy"];
  job.pods = elastic["minReplicas"].count_or(job.pods);  // the job must fit on the fewest
  const TaskField each = elastic["nProcPerNode"] ? elastic["nProcPerNode"] : spec["nprocPerNode"];
  const Word processes = each ? each.word() : Word{"auto", spec.line()};
  job.variables["PET_NNODES"] = {std::to_string(job.pods), replicas.line()};
  job.variables["PET_NPROC_PER_NODE"] = processes;
  if (replicas["Master"]) {
    job.variables["WORLD_SIZE"] = {std::to_string(job.pods * whole_number(processes).value_or(1)), replicas.line()};
    for (const char* name : {"RANK", "PET_NODE_RANK", "MASTER_ADDR", "MASTER_PORT"}) {
      job.variables[name] = unknown_variable(name, replicas.line());
    }
  }
  return job;
}

Workload workload_of(const TaskField& object) {
  const std::string kind = object["kind"].text();
  if (kind == "PyTorchJob") return pytorch_job(object["spec"]);
  if (kind == "Pod") return {{object}};
  const TaskField spec = kind == "CronJob" ? object["spec"]["jobTemplate"]["spec"] : object["spec"];
  Workload job{{spec["template"]}};
  if (spec["completionMode"].text() == "Indexed") {
    job.pods = spec["parallelism"].count_or(1);
    job.variables["JOB_COMPLETION_INDEX"] = unknown_variable("JOB_COMPLETION_INDEX", spec.line());
  }
  return job;
}

TaskField find_workload(const std::vector<TaskField>& objects, const TaskField& file) {
  std::vector<TaskField> found = objects;
  std::erase_if(found, [](const TaskField& object) { return !is_listed(object["kind"].text(), read_workloads); });
  if (found.size() > 1) found[1]["kind"].fail("a second job; give each in a file of its own");
  if (!found.empty()) return found[0];
  if (objects.size() != 1) file.fail(fmt::format("none of its objects is {}", read_workloads_in_words));
  const TaskField kind = objects[0]["kind"];
  kind.fail(fmt::format("{} is not read; give {}, or the command itself", quote(kind.text()), read_workloads_in_words));
}

// The answer is for one kind of node, so it is for what both kinds of pod are sure of.
void narrow_to(TaskNode& node, const TaskNode& other, const Pod& pod, Request& request) {
  const auto number = [](const std::optional<Word>& word) { return word ? parse_number(word->text) : std::nullopt; };
  if (other.memory && (!node.memory || number(other.memory) < number(node.memory))) node.memory = other.memory;
  const auto same = [](const Words& a, const Words& b) {
    return std::ranges::equal(a, b, {}, &Word::text, &Word::text);
  };
  if (number(node.cards) == number(other.cards) && same(node.card_types, other.card_types) &&
      same(node.machine_types, other.machine_types)) {
    return;
  }
  request.add_notice(
      {.id = "cards-differ",
       .message = pod.container.where() + ": the workers ask for other cards than the master, whose cards are counted",
       .unknown = "the workers' cards"});
}

void read_kubernetes_objects(const std::vector<TaskField>& objects, const TaskField& file, const LayerOptions& origin,
                             Request& request) {
  const TaskField object = find_workload(objects, file);
  reject_stray_settings(object);
  Workload workload = workload_of(object);
  Command context = task_context(origin, request);
  context.environment = std::move(workload.variables);
  std::vector<Pod> pods;
  std::vector<Command> commands;
  TaskNode node;
  for (const TaskField& each : workload.templates) {
    const Pod& pod = pods.emplace_back(pod_of(each, request));
    if (pods.size() == 1) {
      node = node_of(pod, request);
    } else {
      narrow_to(node, node_of(pod, request), pod, request);
    }
    add_shared_memory(pod, context, request);
    commands.push_back(command_of(pod, context, objects, request));
  }
  add_task_node(node, "Kubernetes'", context, request);
  // Only with LOCAL_RANK is each pod's plain `python` a rank. A launcher counts the nodes itself.
  if (commands[0].environment.contains("LOCAL_RANK")) {
    request.add_layer(Value::Object{{"num_machines", workload.pods}}, context.origin());
  }
  read_task_commands(commands, pods[0].container["command"], request);
}

}  // namespace

bool is_kubernetes(const Value& document) {
  return document.find("apiVersion") != nullptr && document.find("kind") != nullptr;
}

void read_kubernetes(const Value& document, const LayerOptions& origin, Request& request) {
  const TaskField file(document, origin.source);
  read_kubernetes_objects(file["kind"].text() == "List" ? file["items"].items() : std::vector{file}, file, origin,
                          request);
}

bool is_kubernetes_stream(const std::string& text, const std::filesystem::path& path) {
  return is_listed(lowercase(path.extension().string()), ".yaml .yml") && text.find("\n---") != std::string::npos &&
         text.find("\napiVersion:") != std::string::npos;
}

void read_kubernetes_stream(const std::string& text, const std::filesystem::path& path, Request& request) {
  const LayerOptions origin{path.string(), path.parent_path()};
  std::vector<std::string> repeats;
  Value::Array documents = parse_yaml_stream(text, origin.source, &repeats);
  std::erase_if(documents, [](const Value& document) { return document.is_null(); });
  const Value all = std::move(documents);
  const TaskField file(all, origin.source);
  read_kubernetes_objects(file.items(), file, origin, request);
  for (std::string& repeat : repeats) request.add_notice({"duplicate-key", std::move(repeat)});
}

}  // namespace memplan
