// The launchers that only start processes: torchrun, and DeepSpeed's.
#include <algorithm>

#include "base/text.h"
#include "input/launch/launchers.h"
#include "input/request.h"
#include "input/unknown_value.h"

namespace memplan {
namespace {

// argparse takes any start of an option's name, and torchrun falls back on a variable.
Word torchrun_value(const Command& command, const Options& options, std::string_view name, const char* variable) {
  constexpr std::size_t shortest = 2;
  for (auto option = options.rbegin(); option != options.rend(); ++option) {
    if (option->name.size() < shortest || !name.starts_with(option->name)) continue;
    if (option->values.empty()) command.fail({"", option->line}, "--" + option->name + " needs a value");
    return option->values[0];
  }
  const auto found = command.environment.find(variable);
  return found != command.environment.end() ? found->second : Word{"1", command.words[0].line};
}

std::int64_t count_in(const Command& command, const Word& word, std::string_view option) {
  const std::optional<std::int64_t> count = whole_number(word);
  if (!count || *count < 1) {
    command.fail(word, std::string(option) + ": expected a number from 1 on, not " + quote(word.shown()));
  }
  return *count;
}

// With no `each`, a node starts one process for each of its cards.
void add_processes(const Command& command, std::string_view launcher, const Word& nodes, const Word* each,
                   Request& request) {
  CommandLayer layer(command, request);
  layer.set("launcher", launcher, command.words[0].line);
  layer.set("num_machines", nodes);
  if (each == nullptr || counts_cards(*each)) {
    layer.set("num_processes", Value{}, 0);
  } else if (!nodes.known() || !each->known()) {
    layer.set_unknown("num_processes", each->known() ? nodes : *each);
  } else {
    layer.set("num_processes", count_in(command, nodes, "the nodes") * count_in(command, *each, "the processes"),
              each->line);
  }
  layer.add({.source = command.source});
}

struct HostPool {
  std::int64_t nodes = 0;
  std::int64_t most_slots = 0;  // 0 if not told
};

// "worker-0@worker-1:0,2"
HostPool included_hosts(const Word& filter) {
  HostPool pool;
  for (const std::string& host : split(filter.text, "@")) {
    ++pool.nodes;
    if (host.find(':') == std::string::npos) continue;
    pool.most_slots = std::max<std::int64_t>(pool.most_slots, std::count(host.begin(), host.end(), ',') + 1);
  }
  return pool;
}

// Lines of "worker-0 slots=8". DeepSpeed goes on with the local cards if there is no such file.
HostPool hosts_in_file(const Command& command, const Word& name, Request& request) {
  const std::filesystem::path path = command.path(name);
  HostPool pool;
  if (!command.files.is_file(path)) {
    request.add_notice({"hostfile-missing", place(command.source, name.line) + ": there is no file " +
                                                quote(name.text) + ", so DeepSpeed would use this node alone"});
    return pool;
  }
  for (const std::string& line : split(command.files.read_text(path), "\n")) {
    const std::size_t slots = line.find("slots=");
    if (line.starts_with('#') || slots == std::string::npos) continue;
    ++pool.nodes;
    pool.most_slots = std::max(pool.most_slots, whole_number({line.substr(slots + 6)}).value_or(0));
  }
  return pool;
}

}  // namespace

void read_torchrun(const Command& command, Request& request) {
  std::size_t next = 1;
  const Options options = take_launcher_options(
      command, next, "standalone m module no_python run_path use_env virtual_local_rank", request);
  Word nodes = torchrun_value(command, options, "nnodes", "PET_NNODES");
  // An elastic job, "1:4", must fit on the fewest nodes.
  if (nodes.known()) nodes.text.resize(std::min(nodes.text.find(':'), nodes.text.size()));
  const Word each = torchrun_value(command, options, "nproc_per_node", "PET_NPROC_PER_NODE");
  add_processes(command, "torchrun", nodes, is_listed(each.text, "gpu auto") ? nullptr : &each, request);
  read_started(command, next, request);
}

void read_deepspeed_launcher(const Command& command, Request& request) {
  std::size_t next = 1;
  const Options options = take_launcher_options(command, next,
                                                "module no_python no_local_rank no_ssh no_ssh_check force_multi "
                                                "save_pid elastic_training bind_cores_to_rank q quiet",
                                                request);
  const auto value = [&](std::string_view names) -> const Word* {
    const Option* option = last_option(options, names);
    return option != nullptr && !option->values.empty() && !is_listed(option->values[0].text, "-1") &&
                   !option->values[0].text.empty()
               ? option->values.data()
               : nullptr;
  };
  const Word* include = value("i include");
  const Word* exclude = value("e exclude");
  const Word* hostfile = value("H hostfile");
  const Word* cards = value("num_gpus num_accelerators");
  const Word* nodes = value("num_nodes");

  HostPool pool;
  if (hostfile != nullptr && (cards == nullptr || nodes == nullptr)) pool = hosts_in_file(command, *hostfile, request);
  if (include != nullptr && include->known()) {
    const HostPool included = included_hosts(*include);
    pool = {included.nodes, included.most_slots > 0 ? included.most_slots : pool.most_slots};
  }
  const int line = command.words[0].line;
  const Word pool_nodes{std::to_string(std::max<std::int64_t>(pool.nodes, 1)), line};
  const Word pool_slots{std::to_string(pool.most_slots), line};
  if (cards != nullptr || include != nullptr) {  // the launcher then ignores CUDA_VISIBLE_DEVICES
    request.add_layer(Value::Object{{"gpu_ids", Value{}}}, {.source = command.source});
  }
  if (cards == nullptr && include != nullptr && !include->known()) cards = include;
  if (cards == nullptr && pool.most_slots > 0) cards = &pool_slots;
  add_processes(command, "deepspeed", nodes != nullptr ? *nodes : pool_nodes, cards, request);
  if (exclude != nullptr) {
    request.add_notice({std::string(unknown_value),
                        place(command.source, exclude->line) +
                            ": the cards that --exclude leaves are unknown; give their number with --num_processes",
                        "num_processes"});
  }
  read_started(command, next, request);
}

}  // namespace memplan
