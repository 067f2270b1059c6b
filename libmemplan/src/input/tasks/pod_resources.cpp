// What a pod asks of its node.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "base/text.h"
#include "input/catalog/mig.h"
#include "input/launch/card_types.h"
#include "input/request.h"
#include "input/tasks/pod.h"
#include "input/unknown_value.h"

namespace memplan {
namespace {

constexpr std::string_view card_labels =
    "nvidia.com/gpu.product cloud.google.com/gke-accelerator cloud.google.com/gke-gpu-partition-size "
    "k8s.amazonaws.com/accelerator karpenter.k8s.aws/instance-gpu-name eks.amazonaws.com/instance-gpu-name "
    "gpu.nvidia.com/class gpu.nvidia.com/model amd.com/gpu.product-name skypilot.co/accelerator";
constexpr std::string_view machine_labels = "node.kubernetes.io/instance-type beta.kubernetes.io/instance-type";
constexpr std::string_view sharing_labels = "cloud.google.com/gke-gpu-sharing-strategy nvidia.com/gpu.sharing-strategy";

// "32Gi" is binary, "32G" decimal and "32m" thousandths.
Word quantity_in_bytes(const TaskField& field) {
  std::string text(trim(field.text()));
  const bool is_binary = text.ends_with('i');
  if (is_binary) text.pop_back();
  const std::size_t prefix =
      text.empty() ? std::string_view::npos : std::string_view(is_binary ? "KMGTPE" : "kMGTPE").find(text.back());
  double unit = prefix != std::string_view::npos ? std::pow(is_binary ? 1024 : 1000, 1 + prefix) : 1;
  if (!is_binary && text.ends_with('m')) unit = 1e-3;
  if (unit != 1) text.pop_back();
  const std::optional<double> number = parse_number(text);
  if (!number || *number <= 0 || (is_binary && unit == 1))
    field.fail("expected a size such as '32Gi', not " + quote(field.text()));
  return {fmt::format("{:.0f}", std::ceil(*number * unit)), field.line()};
}

// A card's request is its limit, and either may be left out.
std::vector<TaskField> card_resources(const TaskField& container) {
  std::vector<TaskField> found;
  for (const char* kind : {"limits", "requests"}) {
    for (const TaskField& resource : container["resources"][kind].members()) {
      const std::string& name = resource.key();
      const bool is_card = name.starts_with("nvidia.com/") || name.find("gpu") != std::string::npos;
      const bool is_network = name.find("nic") != std::string::npos || name.find("rdma") != std::string::npos ||
                              name.find("hostdev") != std::string::npos;
      if (is_card && !is_network && resource.text() != "0") found.push_back(resource);
    }
    if (!found.empty()) break;
  }
  return found;
}

void read_cards(const TaskField& container, TaskNode& node, Request& request) {
  std::int64_t count = 0;
  int line = container.line();
  for (const TaskField& resource : card_resources(container)) {
    const bool is_slice = resource.key().starts_with("nvidia.com/mig-");
    if (!is_slice && !is_listed(resource.key(), "nvidia.com/gpu amd.com/gpu")) {
      doubt_cards_memory(resource.where(), request);
      if (resource.key() != "nvidia.com/gpu.shared") continue;
    }
    if (is_slice) node.card_types.push_back({resource.key(), resource.line()});
    count += resource.count_or(0);
    line = resource.line();
  }
  if (count > 0) {
    node.cards = Word{std::to_string(count), line};
    return;
  }
  request.add_notice({std::string(unknown_value),
                      container["resources"].where() + ": the container asks for no nvidia.com/gpu, amd.com/gpu or MIG "
                                                       "slice; give the number of its cards with --visible_gpus",
                      "visible_gpus"});
}

void read_label(const TaskField& at, const std::string& label, const Words& values, TaskNode& node, Request& request) {
  const auto has_value = [&](auto holds) { return std::ranges::any_of(values, holds, &Word::text); };
  if (is_listed(label, card_labels)) node.card_types.insert(node.card_types.end(), values.begin(), values.end());
  if (is_listed(label, machine_labels))
    node.machine_types.insert(node.machine_types.end(), values.begin(), values.end());
  const bool is_shared = is_listed(label, sharing_labels)
                             ? has_value([](const std::string& text) { return text != "none"; })
                             : has_value([](const std::string& text) { return text.ends_with("-SHARED"); });
  const auto is_slice = [](const Word& type) { return parse_slice_name(type.text).has_value(); };
  const bool is_cut = label == "nvidia.com/mig.config" && std::ranges::none_of(node.card_types, is_slice) &&
                      has_value([](const std::string& text) { return text != "all-disabled"; });
  if (is_shared || is_cut) doubt_cards_memory(at.where(), request);
  if (node.card_types.size() + node.machine_types.size() > limits::settings) {
    at.fail(fmt::format("more than the limit of {} alternatives", limits::settings));
  }
}

void read_placement(const TaskField& spec, TaskNode& node, Request& request) {
  for (const TaskField& label : spec["nodeSelector"].members())
    read_label(label, label.key(), {label.word()}, node, request);
  const TaskField required = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
  const std::vector<TaskField> terms = required["nodeSelectorTerms"].items();
  for (const TaskField& term : terms) {
    const std::size_t before = node.card_types.size() + node.machine_types.size();
    for (const TaskField& expression : term["matchExpressions"].items()) {
      if (expression["operator"].text() != "In") continue;
      Words values;
      for (const TaskField& value : expression["values"].items()) values.push_back(value.word());
      read_label(expression, expression["key"].text(), values, node, request);
    }
    // Any one term will do, so one that names no card lets the pod onto any.
    if (terms.size() > 1 && node.card_types.size() + node.machine_types.size() == before) {
      node.card_types.push_back({"another", term.line()});
    }
  }
}

}  // namespace

Pod pod_of(const TaskField& pod, Request& request) {
  for (const char* share : {"gpu-fraction", "gpu-memory"}) {  // Run:ai's and the KAI scheduler's
    if (const TaskField asked = pod["metadata"]["annotations"][share]) doubt_cards_memory(asked.where(), request);
  }
  const TaskField spec = pod["spec"];
  std::vector<TaskField> containers = spec["containers"].items();
  if (containers.empty()) spec["containers"].fail("the pod has none");
  const TaskField first = containers[0];
  std::erase_if(containers, [](const TaskField& container) { return card_resources(container).empty(); });
  if (containers.size() > 1) {
    request.add_notice({.id = "several-commands",
                        .message = containers[1].where() + ": another container with cards is not counted",
                        .unknown = "the other container at " + place(spec.source(), containers[1].line())});
  }
  return {spec, containers.empty() ? first : containers[0]};
}

TaskNode node_of(const Pod& pod, Request& request) {
  TaskNode node;
  read_cards(pod.container, node, request);
  read_placement(pod.spec, node, request);
  for (const TaskField& owner : {pod.spec, pod.container}) {  // the container's own limit is within the pod's
    if (const TaskField limit = owner["resources"]["limits"]["memory"]) node.memory = quantity_in_bytes(limit);
  }
  return node;
}

void add_shared_memory(const Pod& pod, const Command& context, Request& request) {
  if (pod.spec["hostIPC"].text() == "true") return;
  CommandLayer layer(context, request);
  for (const TaskField& mount : pod.container["volumeMounts"].items()) {
    if (!is_listed(mount["mountPath"].text(), "/dev/shm /dev/shm/")) continue;
    for (const TaskField& volume : pod.spec["volumes"].items()) {
      const TaskField limit = volume["emptyDir"]["sizeLimit"];
      if (limit && volume["name"].text() == mount["name"].text()) layer.set("shm_size", quantity_in_bytes(limit));
    }
    return layer.add(context.origin());
  }
  LayerOptions origin = context.origin();
  origin.implied_by = "a container's default, where nothing is mounted at /dev/shm";
  layer.set("shm_size", 64 * MiB, pod.container.line());
  layer.add(origin);
}

}  // namespace memplan
