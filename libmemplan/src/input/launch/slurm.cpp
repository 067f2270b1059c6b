#include "input/launch/slurm.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "input/launch/launchers.h"
#include "input/request.h"
#include "input/settings.h"

namespace memplan {
namespace {

constexpr std::string_view slurm_switches =
    "exclusive overlap exact label l unbuffered u verbose v quiet Q pty K kill_on_bad_exit k no_kill O overcommit s "
    "oversubscribe E preserve_env H hold requeue no_requeue contiguous spread_job use_min_nodes multi_prog parsable "
    "test_only get_user_env nice X disable_status Z no_allocate I immediate container_writable container_mount_home "
    "no_container_mount_home container_remap_root no_container_remap_root whole";
constexpr std::array<std::pair<std::string_view, std::string_view>, 5> slurm_synonyms = {{
    {"N", "nodes"},
    {"n", "ntasks"},
    {"G", "gpus"},
    {"c", "cpus_per_task"},
    {"tasks_per_node", "ntasks_per_node"},
}};

class Allocation {
 public:
  explicit Allocation(const NamedWords& options) : options_(options) {}

  const Word* find(std::string_view name) const {
    const auto found = options_.find(name);
    return found != options_.end() ? &found->second : nullptr;
  }
  // The count in "4" or "a100:4"; 0 if it is not given or unknown.
  std::int64_t count(std::string_view name) const {
    const Word* word = find(name);
    const std::int64_t number =
        word != nullptr ? whole_number({word->text.substr(word->text.rfind(':') + 1)}).value_or(0) : 0;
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
    return count("ntasks") > 0 ? count("ntasks") : nodes() * std::max<std::int64_t>(count("ntasks_per_node"), 1);
  }
  std::int64_t tasks_per_node() const { return (tasks() + nodes() - 1) / nodes(); }

  const Word* cards_option() const {
    for (const std::string_view name : {"gpus_per_node", "gpus", "gpus_per_task"}) {
      if (const Word* word = find(name)) return word;
    }
    return nullptr;
  }
  std::int64_t cards_per_node() const {
    if (find("gpus_per_node") != nullptr) return count("gpus_per_node");
    if (find("gpus") != nullptr) return (count("gpus") + nodes() - 1) / nodes();
    return count("gpus_per_task") * tasks_per_node();
  }

 private:
  const NamedWords& options_;
};

// "gpu:a100:4,tmpfs:10G" asks for "a100:4" on each node.
std::optional<Word> cards_in_gres(const Word& gres) {
  if (gres.text.starts_with('\0')) return gres;
  for (std::string resource : split(gres.text, ",")) {
    if (resource.starts_with("gres/") || resource.starts_with("gres:")) resource.erase(0, 5);
    if (resource == "gpu") return Word{"1", gres.line};
    if (!resource.starts_with("gpu:")) continue;
    const Word cards{resource.substr(4), gres.line};
    const bool has_count = !cards.known() || whole_number({cards.text.substr(cards.text.rfind(':') + 1)});
    return has_count ? cards : Word{cards.text + ":1", gres.line};
  }
  return std::nullopt;
}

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

void set_slurm_memory(const Command& command, const Allocation& allocation, CommandLayer& layer) {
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
      layer.set("host_memory", bytes, size->line);  // 0 is all that the node has
    }
    return;
  }
}

// The 10 of "a100_1g.10gb", the name of a MIG slice.
std::optional<std::int64_t> gibibytes_of_slice(const std::string& type) {
  const std::size_t dot = type.find("g.");
  const std::size_t unit = type.find("gb", dot);
  if (unit == std::string::npos || dot == 0 || !whole_number({type.substr(dot - 1, 1)})) return std::nullopt;
  return whole_number({type.substr(dot + 2, unit - dot - 2)});
}

}  // namespace

void take_slurm_options(Command& command, std::size_t& next) {
  for (Option& option : take_options(command, next, slurm_switches)) {
    if (option.values.empty()) continue;
    for (const auto& [written, meant] : slurm_synonyms) {
      if (option.name == written) option.name = meant;
    }
    if (option.name == "gres") {
      if (const std::optional<Word> cards = cards_in_gres(option.values[0]))
        command.allocation["gpus_per_node"] = *cards;
    } else if (option.name.starts_with("mem") || option.name.starts_with("gpus") || option.name.starts_with("cpus") ||
               is_listed(option.name, "nodes ntasks ntasks_per_node")) {
      command.allocation[option.name] = option.values[0];
    }
  }
  // `srun $SRUN_ARGS torchrun ...`
  const Words& words = command.words;
  if (next + 1 < words.size() && words[next].unset() && !words[next + 1].text.ends_with(".py")) ++next;
}

NamedWords slurm_variables(const NamedWords& options) {
  if (options.empty()) return {};
  const Allocation allocation(options);
  NamedWords variables;
  const auto set = [&](std::string_view names, std::int64_t value) {
    if (value <= 0) return;
    for_each_word(names, ' ', [&](std::string_view name) { variables[std::string(name)] = {std::to_string(value)}; });
  };
  set("SLURM_NNODES SLURM_JOB_NUM_NODES", allocation.nodes());
  set("SLURM_NTASKS SLURM_NPROCS", allocation.tasks());
  set("SLURM_NTASKS_PER_NODE", allocation.count("ntasks_per_node"));
  set("SLURM_CPUS_PER_TASK", allocation.count("cpus_per_task"));
  set("SLURM_GPUS_ON_NODE SLURM_GPUS_PER_NODE", allocation.cards_per_node());
  set("SLURM_GPUS_PER_TASK", allocation.count("gpus_per_task"));
  set("SLURM_GPUS", allocation.count("gpus"));
  return variables;
}

void add_allocation(const Command& command, Request& request) {
  if (command.allocation.empty()) return;
  const Allocation allocation(command.allocation);
  CommandLayer layer(command, request);
  set_slurm_memory(command, allocation, layer);
  const Word* cards = allocation.cards_option();
  if (cards != nullptr && !cards->known()) {
    layer.set_unknown("visible_gpus", *cards);
  } else if (cards != nullptr && allocation.cards_per_node() > 0) {
    layer.set("visible_gpus", allocation.cards_per_node(), cards->line);
  }
  layer.add(command.origin());
  if (cards == nullptr || !cards->known() || cards->text.find(':') == std::string::npos) return;
  // Each site names its cards as it likes, so this is a guess.
  LayerOptions origin = command.origin();
  origin.implied_by = "Slurm's type of card in " + place(command.source, cards->line);
  const std::string type = cards->text.substr(0, cards->text.find(':'));
  const std::optional<std::int64_t> slice = gibibytes_of_slice(lowercase(type));
  layer.set("gpu", type, cards->line);
  if (slice) layer.set("gpu_memory", fmt::format("{}GiB", *slice), cards->line);
  layer.add(origin);
  if (!slice || Settings(request).find("gpu_memory")->implied_by.empty()) return;
  request.add_notice({"mig-slice",
                      fmt::format("{}: {} is a MIG slice, taken as {} GiB, though it has somewhat less; give what "
                                  "PyTorch reports with --gpu_memory",
                                  place(command.source, cards->line), quote(type), *slice),
                      "gpu_memory"});
}

void add_slurm_nodes(const Command& command, CommandLayer& layer) {
  const Allocation allocation(command.allocation);
  const Word* nodes = allocation.find("nodes");
  if (nodes != nullptr && !nodes->known()) {
    layer.set_unknown("num_machines", *nodes);
  } else if (command.under_srun) {
    layer.set("num_machines", allocation.nodes(), nodes != nullptr ? nodes->line : 0);
  }
}

bool add_slurm_tasks(const Command& command, CommandLayer& layer, Request& request) {
  const Allocation allocation(command.allocation);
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
  const Allocation allocation(command.allocation);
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
