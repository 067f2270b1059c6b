// Who starts the job, in how many processes, and on which cards the model lands.
#include <fmt/core.h>

#include <algorithm>

#include "base/json.h"
#include "base/text.h"
#include "resolve/resolver.h"
#include "spec/behaviour/defaults.h"

namespace memplan {
namespace {

enum class DistributedType : std::uint8_t { none, ddp, fsdp, deepspeed };

// What the settings ask for, whether or not there is a launcher to do it.
DistributedType type_asked(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const std::string_view type = settings.text("distributed_type");
  if (!type.empty() && type != "NO" && type != "MULTI_GPU" && type != "FSDP" && type != "DEEPSPEED")
    resolver.refuse("distributed_type", type);
  const bool by_arguments = !settings.words("fsdp").empty();
  const bool fsdp = by_arguments || type == "FSDP" || settings.flag("env.ACCELERATE_USE_FSDP");
  if (fsdp && settings.uses_deepspeed()) {
    resolver.reject(
        type == "DEEPSPEED" ? Key("distributed_type") : Key("deepspeed"),
        fmt::format("DeepSpeed conflicts with FSDP, which `{}` turns on", by_arguments     ? "fsdp"
                                                                          : type == "FSDP" ? "distributed_type"
                                                                                           : "ACCELERATE_USE_FSDP"));
  }
  if (settings.uses_deepspeed()) return DistributedType::deepspeed;
  if (fsdp) return DistributedType::fsdp;
  return type == "MULTI_GPU" ? DistributedType::ddp : DistributedType::none;
}

// The cards of one node that the job may use, if anything tells.
std::optional<int> usable_cards(Resolver& resolver, std::optional<int> cards_in_node) {
  const Settings& settings = resolver.settings;
  if (settings.has("visible_gpus") && !asks_more_than_node(resolver, "visible_gpus", cards_in_node)) {
    cards_in_node = static_cast<int>(settings.integer("visible_gpus"));
  }
  const std::vector<std::string> ids = chosen_cards(resolver);
  if (ids.empty()) return cards_in_node;
  return static_cast<int>(std::min<std::size_t>(ids.size(), cards_in_node.value_or(limits::cards_per_process)));
}

Launcher launcher_of(const Resolver& resolver, DistributedType asked, std::optional<int> cards) {
  const Settings& settings = resolver.settings;
  const auto named = look_up<Launcher>(settings.text("launcher"), {{"none", Launcher::none},
                                                                   {"accelerate", Launcher::accelerate},
                                                                   {"torchrun", Launcher::torchrun},
                                                                   {"deepspeed", Launcher::deepspeed}});
  if (named) return *named;
  if (settings.has("distributed_type")) return Launcher::accelerate;
  const bool takes_every_card = asked != DistributedType::none || resolver.tool.starts_a_rank_for_each_card;
  const bool several = settings.has("num_processes")
                           ? settings.integer("num_processes") > 1
                           : settings.integer("num_machines") > 1 || (takes_every_card && cards.value_or(1) > 1);
  // An fsdp_config given by itself says nothing of how the job is started.
  const bool fsdp_implied = settings.has("fsdp") && !settings.find("fsdp")->implied_by.empty();
  return several || fsdp_implied ? Launcher::torchrun : Launcher::none;
}

void count_processes(Resolver& resolver, std::optional<int> cards) {
  const Settings& settings = resolver.settings;
  Parallelism& parallelism = resolver.job.parallelism;
  std::int64_t machines = settings.given<std::int64_t>("num_machines").value_or(1);
  const std::int64_t processes =
      resolver.given_or<std::int64_t>("num_processes", machines * cards.value_or(1),
                                      cards ? "one for each card" : "neither the processes nor the cards were given");
  if (processes > limits::ranks)
    resolver.reject("num_machines", fmt::format("past the limit of {} ranks", limits::ranks));
  if (!settings.has("num_machines") && processes > 1) {
    const bool several = settings.has("node") && cards && processes % *cards == 0 && processes > *cards;
    machines = resolver.assume<std::int64_t>("num_machines", several ? processes / *cards : 1,
                                             several ? "as many nodes as the ranks need" : "every rank is on one node");
  }
  if (processes % machines != 0) {
    resolver.reject("num_processes",
                    fmt::format("{} cannot be shared evenly among `num_machines` {}; it counts the ranks of all nodes",
                                processes, machines));
  }
  parallelism.mesh = Mesh(static_cast<int>(processes));
  parallelism.machines = static_cast<int>(machines);
  resolver.conflicts.too_few_cards = cards && parallelism.processes_per_node() > *cards;
}

void start_one_process(Resolver& resolver, DistributedType asked, std::optional<int> cards) {
  const Settings& settings = resolver.settings;
  Parallelism& parallelism = resolver.job.parallelism;
  if (settings.integer("num_processes") > 1) {
    resolver.reaches_nothing(settings.find("num_processes"), parallelism.launcher == Launcher::none
                                                                 ? "there is no launcher"
                                                                 : "`distributed_type: NO` starts one process");
  }
  if (asked == DistributedType::deepspeed) {
    parallelism.zero.enabled = true;
  } else if (!settings.words("fsdp").empty() && resolver.tool.resolve_own_fsdp == nullptr) {
    resolver.conflicts.fsdp_without_launcher = true;
    parallelism.launcher = Launcher::torchrun;
    parallelism.fsdp.enabled = true;
    parallelism.mesh = Mesh(cards.value_or(1));
  } else {
    if (asked != DistributedType::none)
      resolver.reaches_nothing(settings.find("distributed_type"), "there is no launcher");
    parallelism.visible_gpus = std::min<int>(cards.value_or(1), limits::cards_per_process);
    if (!settings.has("visible_gpus") && parallelism.visible_gpus > 1) {
      resolver.assume("visible_gpus", parallelism.visible_gpus, "one process sees every card");
    }
  }
}

// One notice for the keys of a sharding that nothing turns on.
void notice_idle_keys(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const Job& job = resolver.job;
  for (const Entry* entry : settings.entries()) {
    if (entry->setting == nullptr || entry->setting->type == Type::file) continue;
    const std::string_view name = entry->setting->name;
    std::string_view why;
    if (name.starts_with("fsdp_config.") && !uses_fsdp(job) && !settings.has("distributed_type")) {
      why = "neither `fsdp` nor `distributed_type: FSDP` turns FSDP on";
    } else if (name.starts_with("deepspeed") && !uses_zero(job) && !settings.has("distributed_type")) {
      why = "neither `deepspeed` nor `distributed_type: DEEPSPEED` turns DeepSpeed on";
    } else if (uses_fsdp(job) && entry->reader == Reader::arguments && settings.words("fsdp").empty() &&
               (arguments_build_fsdp_plugin(resolver.stack) || !name.ends_with("checkpointing"))) {
      why = "TrainingArguments reads its `fsdp_config` only beside `fsdp`";
    }
    if (why.empty() || is_off(entry->value)) continue;
    resolver.reaches_nothing(entry, why);
    return;
  }
}

void resolve_ddp(Resolver& resolver) {
  Job& job = resolver.job;
  job.parallelism.ddp.bucket_cap_mb = resolver.settings.integer("ddp_bucket_cap_mb");
  const bool for_towers = trainer_does(job, &TrainerTraits::searches_towers_for_unused) &&
                          !job.architecture.towers.empty() && !job.weights.skips_towers &&
                          job.training.checkpointing != Checkpointing::reentrant;
  job.parallelism.ddp.find_unused_parameters =
      resolver.settings.given<bool>("ddp_find_unused_parameters")
          .value_or(for_towers || job.lora || job.training.checkpointing == Checkpointing::none);
}

DeviceMap device_map_given(Resolver& resolver) {
  const Value* map = &resolver.settings.value("device_map");
  if (const auto* modules = map->get<Value::Object>(); modules != nullptr && !modules->empty()) {
    map = map->find("");
    if (map == nullptr || modules->size() > 1) {
      resolver.refuse("device_map", "a map that places modules one by one");
      return DeviceMap::none;
    }
  }
  const auto* text = map->get<std::string>();
  const std::string name = text != nullptr ? lowercase(trim(*text)) : to_json(*map);
  const auto known = look_up<DeviceMap>(name, {{"null", DeviceMap::none},
                                               {"none", DeviceMap::none},
                                               {"false", DeviceMap::none},
                                               {"{}", DeviceMap::none},
                                               {"cpu", DeviceMap::none},
                                               {"auto", DeviceMap::balanced},
                                               {"balanced", DeviceMap::balanced},
                                               {"balanced_low_0", DeviceMap::balanced_low_0},
                                               {"sequential", DeviceMap::sequential},
                                               {"cuda", DeviceMap::own_card},
                                               {"local_rank", DeviceMap::own_card}});
  if (known) return *known;
  if (parse_number(name.starts_with("cuda:") ? name.substr(5) : name).value_or(-1) >= 0) return DeviceMap::first_card;
  if (is_listed(name, "disk meta mps")) {
    resolver.refuse("device_map", "placing the model on " + name);
    return DeviceMap::none;
  }
  resolver.reject("device_map",
                  quote(name) + " is not one of auto, balanced, balanced_low_0, sequential, cuda, or a card's number");
}

// TRL spreads a model that it loads itself, which its recipes and a missing dtype both point to.
bool trl_spreads_model(const Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const bool by_own_script = resolver.runs_script_of_trl() && scripts_leave_loading_to_trainers(resolver.stack);
  if (by_own_script && !resolver.job.parallelism.is_distributed()) return true;
  return resolver.uses_trl() && trl_maps_devices_by_default(resolver.stack) &&
         resolver.job.parallelism.visible_gpus > 1 && !settings.flag("peft_in_script") &&
         !settings.given<bool>("model_in_script")
              .value_or(settings.has("dtype") && settings.find("trainer")->implied_by.empty());
}

}  // namespace

void resolve_launch(Resolver& resolver, std::optional<int> cards_in_node) {
  const Settings& settings = resolver.settings;
  if (settings.flag("env.ACCELERATE_USE_DEEPSPEED") && !settings.uses_deepspeed()) {
    resolver.refuse("env.ACCELERATE_USE_DEEPSPEED", "DeepSpeed that is set up in the environment alone");
  }
  Parallelism& parallelism = resolver.job.parallelism;
  const DistributedType asked = type_asked(resolver);
  const std::optional<int> cards = usable_cards(resolver, cards_in_node);
  resolver.conflicts.usable_cards = cards.value_or(0);
  parallelism.launcher = launcher_of(resolver, asked, cards);
  const bool by_accelerate = parallelism.launcher == Launcher::accelerate;
  if (parallelism.launcher == Launcher::none || (by_accelerate && settings.text("distributed_type") == "NO")) {
    start_one_process(resolver, asked, cards);
  } else {
    count_processes(resolver, cards);
    const bool alone = by_accelerate && parallelism.processes() == 1;
    parallelism.ddp.enabled = asked == DistributedType::ddp || (asked == DistributedType::none && !alone);
    parallelism.fsdp.enabled = asked == DistributedType::fsdp;
    parallelism.zero.enabled = asked == DistributedType::deepspeed;
  }
  if (!resolver.job.hardware.mig_slice.empty() && (parallelism.processes() > 1 || parallelism.visible_gpus > 1)) {
    resolver.notice("mig-several-slices",
                    "gpu: the job spans several MIG slices, between which NVIDIA does not support NCCL",
                    "whether the slices can work together");
  }
  notice_idle_keys(resolver);
  if (parallelism.ddp.enabled) resolve_ddp(resolver);
  if (const auto rank = settings.given<std::int64_t>("rank")) {
    if (*rank >= parallelism.processes())
      resolver.reject("rank", fmt::format("the job's ranks are 0 to {}; the adapters' rank is `lora_r`",
                                          parallelism.processes() - 1));
    resolver.job.rank = static_cast<int>(*rank);
  }
}

void resolve_device_map(Resolver& resolver) {
  Job& job = resolver.job;
  DeviceMap& map = job.parallelism.device_map;
  map = device_map_given(resolver);
  if (!resolver.settings.has("device_map") && !resolver.is_left_to_tool("device_map") && trl_spreads_model(resolver)) {
    resolver.assume("device_map", "auto", "TRL's default for a model that it loads");
    // What one card cannot hold would go to the host, where it cannot be trained: the job does not fit.
    map = job.parallelism.visible_gpus > 1 ? DeviceMap::balanced : DeviceMap::own_card;
  }
  const bool spreads = map != DeviceMap::none && map != DeviceMap::own_card && map != DeviceMap::first_card;
  const bool several = job.parallelism.processes_per_node() > 1;
  if (job.parallelism.zero.init_partitioned && map != DeviceMap::none) {
    resolver.conflicts.device_map_with_zero3 = true;
    map = DeviceMap::none;
  } else if (several && spreads) {
    if (!rejects_device_map_when_distributed(job.stack))
      resolver.refuse("device_map", "spreading every rank's model over the same cards");
    resolver.conflicts.device_map_distributed = true;
    map = DeviceMap::own_card;
  } else if (several && map == DeviceMap::first_card && job.weights.quantization != Quantization::none) {
    resolver.conflicts.quantized_on_first_card = true;
    map = DeviceMap::own_card;
  }
  if (map != DeviceMap::none) job.weights.low_cpu_mem_usage = true;
}

}  // namespace memplan
