#include "input/launch/slurm_options.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/limits.h"
#include "base/text.h"

namespace memplan {
namespace {

constexpr std::string_view slurm_switches =
    "exclusive overlap exact label l unbuffered u verbose v quiet Q pty K kill_on_bad_exit k no_kill O overcommit s "
    "oversubscribe E preserve_env H hold requeue no_requeue contiguous spread_job use_min_nodes multi_prog parsable "
    "test_only get_user_env nice X disable_status Z no_allocate I immediate container_writable container_mount_home "
    "no_container_mount_home container_remap_root no_container_remap_root whole";
constexpr std::array<std::pair<std::string_view, std::string_view>, 6> slurm_synonyms = {{
    {"D", "chdir"},
    {"N", "nodes"},
    {"n", "ntasks"},
    {"G", "gpus"},
    {"c", "cpus_per_task"},
    {"tasks_per_node", "ntasks_per_node"},
}};

constexpr std::string_view slurm_card_options = "gres gpus gpus_per_node gpus_per_task gpus_per_socket";
// Ways to ask for one thing. Any of them in a stronger place displaces all of them in a weaker one.
constexpr std::array slurm_rivals =
    std::to_array<std::string_view>({slurm_card_options, "mem mem_per_cpu mem_per_gpu", "cpus_per_task cpus_per_gpu",
                                     "ntasks_per_node ntasks_per_gpu"});

bool gives_any(const NamedWords& options, std::string_view names) {
  return std::ranges::any_of(options, [&](const auto& option) { return is_listed(option.first, names); });
}

NamedWords laid_over(NamedWords weaker, NamedWords stronger) {
  for (const std::string_view rivals : slurm_rivals) {
    if (gives_any(stronger, rivals))
      std::erase_if(weaker, [&](const auto& option) { return is_listed(option.first, rivals); });
  }
  stronger.merge(weaker);
  return stronger;
}

// "gpu:a100:4,tmpfs:10G" and "cpu=8,gres/gpu:a100=4" both ask for "a100:4" of "gpu". Empty if they ask for none.
Word amounts_in_list(const Word& list, const std::string& resource) {
  if (list.text.starts_with('\0')) return list;
  std::vector<std::string> amounts;
  for (std::string item : split(list.text, ",")) {
    if (item.starts_with("gres/") || item.starts_with("gres:")) item.erase(0, 5);
    std::ranges::replace(item, '=', ':');
    if (item == resource) amounts.emplace_back("1");
    if (!item.starts_with(resource + ':')) continue;
    const Word amount{item.substr(resource.size() + 1)};
    const bool has_count = !amount.known() || whole_number({amount.text.substr(amount.text.rfind(':') + 1)});
    amounts.push_back(has_count ? amount.text : amount.text + ":1");
  }
  return {join(amounts, ","), list.line};
}

void set_slurm_option(NamedWords& options, const std::string& name, const Word& value) {
  if (value.text.empty()) return;
  options[name] = value;
  if (!is_listed(name, slurm_card_options) || !value.known()) return;
  std::vector<std::string> types;
  for (const std::string& amount : split(value.text, ",")) {
    if (amount.find(':') != std::string::npos) types.push_back(amount.substr(0, amount.find(':')));
  }
  if (!types.empty()) options["gpu_type"] = {join(types, ","), value.line};
}

void read_slurm_options(const Command& command, std::size_t& next, NamedWords& options) {
  for (Option& option : take_options(command, next, slurm_switches)) {
    if (option.values.empty()) continue;
    for (const auto& [written, meant] : slurm_synonyms) {
      if (option.name == written) option.name = meant;
    }
    const Word& value = option.values[0];
    if (option.name == "gres") {
      set_slurm_option(options, "gres", value.text == "none" ? Word{"0", value.line} : amounts_in_list(value, "gpu"));
      for (const char* share : {"shard", "mps", "gpumem"}) {
        if (value.known()) set_slurm_option(options, "card_share", amounts_in_list(value, share));
      }
    } else if (option.name == "tres_per_task") {
      set_slurm_option(options, "gpus_per_task", amounts_in_list(value, "gpu"));
      set_slurm_option(options, "cpus_per_task", amounts_in_list(value, "cpu"));
    } else if (option.name == "pack_group") {
      set_slurm_option(options, "het_group", value);
    } else if (option.name.starts_with("mem") || option.name.starts_with("gpus") || option.name.starts_with("cpus") ||
               is_listed(option.name,
                         "nodes ntasks ntasks_per_node ntasks_per_gpu sockets_per_node het_group chdir export wrap")) {
      set_slurm_option(options, option.name, value);
    }
  }
}

// A command's options, with a colon between those for each part of a heterogeneous job.
std::vector<NamedWords> take_slurm_parts(const Command& command, std::size_t& next) {
  const Words& words = command.words;
  std::vector<NamedWords> parts;
  read_slurm_options(command, next, parts.emplace_back());
  while (next < words.size() && words[next].text == ":") read_slurm_options(command, ++next, parts.emplace_back());
  // `srun $SRUN_ARGS torchrun ...`
  if (next + 1 < words.size() && words[next].unset() && !words[next + 1].text.ends_with(".py")) ++next;
  return parts;
}

std::optional<Word> take_slurm_option(NamedWords& options, const std::string& name) {
  auto taken = options.extract(name);
  return taken ? std::optional(std::move(taken.mapped())) : std::nullopt;
}

// Where and with which variables the command starts. A later step must not do this again.
void start_as_told(Command& command, NamedWords& options) {
  if (const std::optional<Word> folder = take_slurm_option(options, "chdir")) command.change_folder(*folder);
  if (const std::optional<Word> list = take_slurm_option(options, "export")) {
    for (std::string& item : split(list->text, ",")) take_variable({std::move(item), list->line}, command.environment);
  }
}

// The script itself runs in the first part.
void set_job_parts(Command& command, std::vector<NamedWords> parts) {
  if (parts.size() > limits::slurm_parts)
    command.fail({}, fmt::format("more than the limit of {} parts in a job", limits::slurm_parts));
  command.allocation = parts[0];
  if (parts.size() > 1) command.job_parts = std::move(parts);
}

}  // namespace

void read_sbatch_lines(const std::string& script, Command& context) {
  Command directive{.source = context.source, .files = context.files};
  std::vector<NamedWords> parts(1);
  int line = 0;
  bool in_head = true;  // sbatch reads no further than the first command
  for_each_word(script, '\n', [&](std::string_view each) {
    ++line;
    in_head = in_head && (trim(each).empty() || trim(each).starts_with('#'));
    if (!in_head || !each.starts_with("#SBATCH")) return;
    directive.words.clear();
    for (std::string word : split(each.substr(7, each.find(" #") - 7), " \t")) {
      std::erase_if(word, [](char c) { return c == '"' || c == '\''; });
      directive.words.push_back({word.empty() ? "''" : word, line});
    }
    directive.words.push_back({"", line});  // an option whose value is optional may end the line
    if (is_listed(lowercase(directive.words[0].text), "hetjob packjob")) parts.emplace_back();
    std::size_t next = 0;
    read_slurm_options(directive, next, parts.back());
  });
  parts.resize(std::max(parts.size(), context.job_parts.size()));
  for (std::size_t at = 0; at < parts.size(); ++at) {
    if (at > 0 && at >= context.job_parts.size()) break;
    const NamedWords& given = at == 0 ? context.allocation : context.job_parts[at];
    if (gives_any(given, slurm_card_options)) parts[at].erase("gpu_type");
    parts[at] = laid_over(std::move(parts[at]), given);
  }
  start_as_told(context, parts[0]);
  set_job_parts(context, std::move(parts));
}

std::optional<Word> take_sbatch_options(Command& command, std::size_t& next) {
  std::vector<NamedWords> parts = take_slurm_parts(command, next);
  std::optional<Word> wrapped = take_slurm_option(parts[0], "wrap");
  if (wrapped) start_as_told(command, parts[0]);  // a script is found first, and then its own lines yield
  parts[0] = laid_over(command.allocation, std::move(parts[0]));
  set_job_parts(command, std::move(parts));
  return wrapped;
}

// A step runs on the job's cards, so it keeps their type.
void take_srun_options(Command& command, std::size_t& next) {
  std::vector<NamedWords> parts = take_slurm_parts(command, next);
  NamedWords& step = parts[0];
  const int line = command.words[0].line;
  if (parts.size() > 1 || std::ranges::count(command.words, ":", &Word::text) > 0) step["het_group"] = {":", line};
  const auto group = step.find("het_group");
  if (const std::optional<std::int64_t> part = group != step.end() ? whole_number(group->second) : std::nullopt) {
    if (!command.job_parts.empty()) {
      if (*part < 0 || *part >= std::ssize(command.job_parts)) {
        command.fail(group->second,
                     fmt::format("--het-group: the job's parts are 0 to {}", command.job_parts.size() - 1));
      }
      command.allocation = command.job_parts[static_cast<std::size_t>(*part)];
    }
    step.erase(group);
  }
  if (const auto memory = step.find("mem"); memory != step.end() && whole_number(memory->second) == 0) {
    step.erase(memory);  // all that the job has
  }
  if (const auto of_job = command.allocation.find("mem"); of_job != command.allocation.end()) {
    command.allocation.try_emplace("mem_of_job", of_job->second);
  }
  start_as_told(command, step);
  if (gives_any(step, slurm_card_options)) command.job_allocation = command.allocation;
  command.allocation = laid_over(command.allocation, std::move(step));
  command.under_srun = true;
}

}  // namespace memplan
