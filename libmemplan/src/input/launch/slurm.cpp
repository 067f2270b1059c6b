#include "input/launch/slurm.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/bytes.h"
#include "base/text.h"
#include "input/launch/card_types.h"
#include "input/launch/launchers.h"
#include "input/request.h"
#include "input/settings.h"

namespace memplan {
namespace {

class SlurmAllocation {
 public:
  explicit SlurmAllocation(const NamedWords& options) : options_(options) {}

  const Word* find(std::string_view name) const {
    const auto found = options_.find(name);
    return found != options_.end() ? &found->second : nullptr;
  }
  // The count in "4", "a100:4" or "a100:3,v100:1"; 0 if it is not given or unknown.
  std::int64_t count(std::string_view name) const {
    const Word* word = find(name);
    std::int64_t number = 0;
    for (const std::string& amount : split(word != nullptr ? word->text : "", ",")) {
      number += whole_number({amount.substr(amount.rfind(':') + 1)}).value_or(0);
    }
    return std::clamp<std::int64_t>(number, 0, limits::ranks);
  }

  // The least of a range, "2-4".
  std::int64_t nodes() const {
    if (const Word* word = find("nodes")) {
      return std::clamp<std::int64_t>(whole_number({word->text.substr(0, word->text.find('-'))}).value_or(1), 1,
                                      limits::ranks);
    }
    const std::int64_t each = count("ntasks_per_node");
    return each > 0 ? std::max<std::int64_t>((count("ntasks") + each - 1) / each, 1) : 1;
  }
  std::int64_t tasks() const {
    if (count("ntasks") > 0) return count("ntasks");
    const std::int64_t cards = find("gpus") != nullptr ? count("gpus") : nodes() * cards_asked_of_each_node();
    if (count("ntasks_per_gpu") > 0 && cards > 0) return std::min(cards, limits::ranks) * count("ntasks_per_gpu");
    if (count("gpus_per_task") > 0 && count("gpus") > 0 && count("ntasks_per_node") == 0) {
      return ceil_div(count("gpus"), count("gpus_per_task"));
    }
    return nodes() * std::max<std::int64_t>(count("ntasks_per_node"), 1);
  }
  std::int64_t tasks_per_node() const { return std::min(ceil_div(tasks(), nodes()), limits::ranks); }

  const Word* cards_option() const {
    for (const std::string_view name :
         {"gpus_per_node", "gres", "gpus", "gpus_per_socket", "gpus_per_task", "ntasks_per_gpu"}) {
      if (const Word* word = find(name)) return word;
    }
    return nullptr;
  }
  std::int64_t cards_per_node() const {
    if (const std::int64_t cards = cards_asked_of_each_node(); cards > 0) return cards;
    if (find("gpus") != nullptr) return ceil_div(count("gpus"), nodes());
    if (count("ntasks_per_gpu") > 0) return ceil_div(tasks_per_node(), count("ntasks_per_gpu"));
    return count("gpus_per_task") * tasks_per_node();
  }

 private:
  std::int64_t cards_asked_of_each_node() const {
    if (find("gpus_per_node") != nullptr) return count("gpus_per_node");
    if (find("gres") != nullptr) return count("gres");
    return std::min(count("gpus_per_socket") * std::max<std::int64_t>(count("sockets_per_node"), 1), limits::ranks);
  }

  const NamedWords& options_;
};

// Slurm's sizes are in MiB unless they have a suffix, and every suffix is binary.
double slurm_bytes(const Command& command, const Word& size) {
  const std::string text = lowercase(size.text);
  const std::size_t suffix = std::min(text.find_first_of("kmgt"), text.size());
  const std::optional<double> number = parse_number(text.substr(0, suffix));
  if (!number || *number < 0) command.fail(size, "expected a size such as '64G', not " + quote(size.text));
  double bytes = *number * 1024;
  for (std::size_t power = suffix < text.size() ? std::string_view("kmgt").find(text[suffix]) : 1; power > 0; --power) {
    bytes *= 1024;
  }
  return bytes;
}

void set_slurm_memory(const Command& command, const SlurmAllocation& allocation, CommandLayer& layer) {
  const std::int64_t cards = allocation.cards_per_node();
  const std::int64_t cores =
      allocation.count("cpus_per_gpu") > 0
          ? allocation.count("cpus_per_gpu") * cards
          : std::max<std::int64_t>(allocation.count("cpus_per_task"), 1) * allocation.tasks_per_node();
  const std::array<std::pair<std::string_view, std::int64_t>, 3> forms = {
      {{"mem", 1}, {"mem_per_gpu", cards}, {"mem_per_cpu", cores}}};
  for (const auto& [name, times] : forms) {
    const Word* size = allocation.find(name);
    if (size == nullptr) continue;
    if (!size->known()) {
      layer.set_unknown("host_memory", *size);
    } else if (const double bytes = slurm_bytes(command, *size) * static_cast<double>(times); bytes > 0) {
      // 0 is all that the node has. A step cannot have more than its job.
      const Word* of_job = allocation.find("mem_of_job");
      const double most = of_job != nullptr && of_job->known() ? slurm_bytes(command, *of_job) : 0;
      layer.set("host_memory", most > 0 ? std::min(bytes, most) : bytes, size->line);
    }
    return;
  }
}

}  // namespace

NamedWords slurm_variables(const NamedWords& options) {
  if (options.empty()) return {};
  const SlurmAllocation allocation(options);
  NamedWords variables;
  const auto set = [&](std::string_view names, std::int64_t value) {
    if (value <= 0) return;
    for_each_word(names, ' ', [&](std::string_view name) { variables[std::string(name)] = {std::to_string(value)}; });
  };
  set("SLURM_NNODES SLURM_JOB_NUM_NODES", allocation.nodes());
  set("SLURM_NTASKS SLURM_NPROCS", allocation.tasks());
  set("SLURM_NTASKS_PER_NODE", allocation.count("ntasks_per_node"));
  set("SLURM_CPUS_PER_TASK", allocation.count("cpus_per_task"));
  set("SLURM_NTASKS_PER_GPU", allocation.count("ntasks_per_gpu"));
  set("SLURM_GPUS_ON_NODE", allocation.cards_per_node());
  set("SLURM_GPUS_PER_TASK", allocation.count("gpus_per_task"));
  // These two repeat their options, with any type, and no other way to ask for cards sets them.
  if (const Word* cards = allocation.find("gpus_per_node")) variables["SLURM_GPUS_PER_NODE"] = {cards->text};
  if (const Word* cards = allocation.find("gpus")) variables["SLURM_GPUS"] = {cards->text};
  return variables;
}

void add_allocation(const Command& command, Request& request) {
  if (command.allocation.empty()) return;
  const SlurmAllocation allocation(command.allocation);
  CommandLayer layer(command, request);
  if (const Word* parts = allocation.find("het_group")) {
    request.add_refusal(parts->text == ":" ? "srun :" : "--het-group", place(command.source, parts->line),
                        "a step that may span several parts of a heterogeneous job");
  }
  set_slurm_memory(command, allocation, layer);
  const Word* cards = allocation.cards_option();
  if (cards != nullptr && !cards->known()) {
    layer.set_unknown("visible_gpus", *cards);
  } else if (cards != nullptr && allocation.cards_per_node() > 0) {
    const std::int64_t of_job = SlurmAllocation(command.job_allocation).cards_per_node();
    layer.set("visible_gpus", std::min(allocation.cards_per_node(), of_job > 0 ? of_job : limits::ranks), cards->line);
  } else if (cards != nullptr && whole_number({cards->text.substr(cards->text.rfind(':') + 1)}) == 0) {
    layer.set("gpu_ids", "-1", cards->line);
  }
  layer.add(command.asking());
  if (const Word* share = allocation.find("card_share"))
    doubt_cards_memory(place(command.source, share->line) + ": --gres", request);
  if (const Word* types = allocation.find("gpu_type")) {
    add_card_types(split(types->text, ","), "Slurm's type of card", command.source, types->line, request);
  }
}

void add_slurm_nodes(const Command& command, CommandLayer& layer) {
  const SlurmAllocation allocation(command.allocation);
  const Word* nodes = allocation.find("nodes");
  if (nodes != nullptr && !nodes->known()) {
    layer.set_unknown("num_machines", *nodes);
  } else if (command.under_srun) {
    layer.set("num_machines", allocation.nodes(), nodes != nullptr ? nodes->line : 0);
  }
}

bool add_slurm_tasks(const Command& command, CommandLayer& layer, Request& request) {
  const SlurmAllocation allocation(command.allocation);
  const Word* tasks = allocation.find("ntasks");
  const bool unknown = tasks != nullptr && !tasks->known();
  if (!command.under_srun || (!unknown && allocation.tasks() == 1)) return false;
  const int line = command.words[0].line;
  layer.set("launcher", "torchrun", line);
  add_slurm_nodes(command, layer);
  if (unknown) {
    layer.set_unknown("num_processes", *tasks);
  } else {
    layer.set("num_processes", allocation.tasks(), line);
  }
  request.add_notice(
      {"srun-tasks", fmt::format("{}: srun's tasks are taken as the ranks of one job, which they are only "
                                 "if the script sets RANK, LOCAL_RANK and WORLD_SIZE from Slurm's variables",
                                 place(command.source, line))});
  return true;
}

void report_extra_launchers(const Command& command, Request& request) {
  if (!command.under_srun || command.allocation.empty()) return;
  const SlurmAllocation allocation(command.allocation);
  const std::int64_t machines = std::max(allocation.nodes(), Settings(request).integer("num_machines"));
  if (allocation.tasks() <= machines || allocation.count("ntasks_per_node") == 1) return;
  const std::string total = allocation.find("ntasks") != nullptr ? fmt::format(" --ntasks={}", machines) : "";
  request.add_notice({.id = "srun-launchers",
                      .message = fmt::format("{}: srun starts {} copies of {} on each node, and each starts all of the "
                                             "node's ranks, so the job hangs or its ranks share cards; give "
                                             "--ntasks-per-node=1{}",
                                             place(command.source, command.words[0].line),
                                             (allocation.tasks() + machines - 1) / machines,
                                             quote(program_name(command.words[0])), total),
                      .unknown = "the ranks on each card"});
}

}  // namespace memplan
