// FSDP is set up in three places. `accelerate launch` overwrites the environment with its config and its own defaults;
// TrainingArguments, if it has `fsdp`, overwrites some of that in turn; accelerate's plugin reads what is left.
#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "resolve/resolver.h"
#include "spec/behaviour/defaults.h"
#include "spec/behaviour/distribution.h"

namespace memplan {
namespace {

std::optional<FsdpSharding> sharding_named(std::string_view name) {
  using enum FsdpSharding;
  return look_up<FsdpSharding>(lowercase(name), {{"full_shard", full_shard},
                                                 {"shard_grad_op", shard_grad_op},
                                                 {"no_shard", no_shard},
                                                 {"hybrid_shard", hybrid_shard},
                                                 {"hybrid_shard_zero2", hybrid_shard_zero2}});
}

bool is_hybrid(FsdpSharding sharding) {
  return sharding == FsdpSharding::hybrid_shard || sharding == FsdpSharding::hybrid_shard_zero2;
}

std::string_view text_of(const Entry* entry) {
  const auto* text = entry != nullptr ? entry->value.get<std::string>() : nullptr;
  return text != nullptr ? std::string_view(*text) : std::string_view();
}
bool is_on(const Entry* entry) { return entry != nullptr && entry->value == Value(true); }
bool flag_of(const Entry* entry, bool fallback) { return entry != nullptr ? is_on(entry) : fallback; }
std::int64_t integer_of(const Entry* entry, std::int64_t fallback) {
  return entry != nullptr ? *entry->value.get<std::int64_t>() : fallback;
}

class FsdpResolver {
 public:
  explicit FsdpResolver(Resolver& resolver)
      : resolver_(resolver),
        settings_(resolver.settings),
        stack_(resolver.stack),
        conflicts_(resolver.conflicts),
        fsdp_(resolver.job.parallelism.fsdp),
        words_(settings_.words("fsdp")),
        by_launcher_(settings_.text("distributed_type") == "FSDP"),
        by_arguments_(!words_.empty()),
        by_plugin_(by_arguments_ && arguments_build_fsdp_plugin(stack_)),
        by_config_alone_(by_arguments_ && fsdp_config_holds_everything(stack_)) {}

  void resolve() {
    conflicts_.fsdp_from_arguments = by_arguments_;
    resolve_version();
    fsdp_.sharding = fsdp_.version == 1 ? first_version_sharding() : second_version_sharding();
    if (!resolver_.splits_work) resolve_groups();
    fsdp_.offload = has_word("offload") || is_on(passed_on("fsdp_config.offload_params", by_config_alone_));
    if (const Entry* change = settings_.find("fsdp_config.offload_params", Reader::any)) fsdp_.offload = is_on(change);
    resolve_wrapping();
    resolve_first_version_options();
    resolve_loading();
    resolve_checkpointing();
    resolve_state_dict();
  }

 private:
  bool has_word(std::string_view word) const { return std::find(words_.begin(), words_.end(), word) != words_.end(); }

  // What the environment holds when the script starts.
  const Entry* launched(Key key) const {
    return settings_.find(key, by_launcher_ ? Reader::launcher : Reader::environment);
  }
  const Entry* argument(Key key) const { return by_arguments_ ? settings_.find(key, Reader::arguments) : nullptr; }
  // A key that TrainingArguments always sets, to its own default if need be.
  const Entry* overwritten(Key key) const { return by_arguments_ ? argument(key) : launched(key); }

  // A key that TrainingArguments sets only if it is given, and if this version reads it.
  const Entry* passed_on(Key key, bool read_by_arguments) {
    const Entry* given = argument(key);
    if (given != nullptr && (read_by_arguments || given->reader == Reader::any)) return given;
    if (given != nullptr && !is_off(given->value)) {
      resolver_.reaches_nothing(given, "TrainingArguments does not read it from `fsdp_config` in this version");
    }
    return launched(key);
  }

  void resolve_version() {
    const Entry* given = by_plugin_ ? argument("fsdp_config.version") : passed_on("fsdp_config.version", false);
    fsdp_.version = static_cast<int>(integer_of(given, by_config_alone_ ? 2 : 1));
    if (given == nullptr)
      resolver_.assume("fsdp_config.version", fsdp_.version,
                       by_arguments_ ? "TrainingArguments' default" : "accelerate's default");
    if (fsdp_.version == 2 && !accelerate_has_fsdp2(stack_)) {
      resolver_.reaches_nothing(given, "this accelerate has no FSDP2");
      fsdp_.version = 1;
    } else if (fsdp_.version == 2 && !torch_has_fsdp2(stack_)) {
      conflicts_.fsdp2_too_new = true;
      fsdp_.version = 1;
    }
  }

  std::optional<FsdpSharding> sharding_in_words() const {
    std::optional<FsdpSharding> found;
    for (const std::string& word : words_) {
      const std::optional<FsdpSharding> named = sharding_named(word);
      if (named && found && named != found) resolver_.reject("fsdp", "it names two conflicting strategies");
      if (named) found = named;
    }
    return found;
  }

  FsdpSharding first_version_sharding() {
    const Entry* strategy = passed_on("fsdp_config.sharding_strategy", false);
    const Entry* reshard = passed_on("fsdp_config.reshard_after_forward", by_plugin_);
    const std::optional<FsdpSharding> in_words = sharding_in_words();
    const std::optional<FsdpSharding> in_reshard = sharding_named(text_of(reshard));
    conflicts_.fsdp1_boolean_reshard =
        by_plugin_ && reshard != nullptr && reshard->reader == Reader::arguments && !in_reshard;
    const bool changed = strategy != nullptr && strategy->reader == Reader::any;
    if (!changed && in_reshard && reshard->reader == Reader::any) return *in_reshard;
    if (!changed && in_words && !arguments_pass_strategy_as_reshard(stack_)) return *in_words;
    // The plugin prefers `sharding_strategy`, and gives it a default before it looks at `reshard_after_forward`.
    const FsdpSharding sharding = sharding_named(text_of(strategy)).value_or(FsdpSharding::full_shard);
    const std::string_view why =
        "FSDP1 takes its strategy from accelerate's `fsdp_sharding_strategy`, by default FULL_SHARD";
    if (!changed && in_reshard.value_or(sharding) != sharding) {
      resolver_.reaches_nothing(reshard, why);
    } else if (!changed && in_words.value_or(sharding) != sharding) {
      resolver_.reaches_nothing(settings_.find("fsdp"), why);
    } else if (strategy == nullptr && !in_reshard && !in_words) {
      resolver_.assume("fsdp_config.sharding_strategy", "FULL_SHARD", "accelerate's default");
    }
    return sharding;
  }

  FsdpSharding second_version_sharding() {
    const Key key = "fsdp_config.reshard_after_forward";
    const Entry* reshard = by_plugin_ ? argument(key) : passed_on(key, false);
    if (const Entry* change = settings_.find("fsdp_config.sharding_strategy", Reader::any)) {
      return *sharding_named(text_of(change));
    }
    const std::optional<FsdpSharding> in_words = by_plugin_ ? sharding_in_words() : std::nullopt;
    const std::optional<FsdpSharding> in_reshard = sharding_named(text_of(reshard));
    const FsdpSharding worded = in_words.value_or(FsdpSharding::full_shard);
    const bool first_version_word = is_hybrid(worded) || worded == FsdpSharding::no_shard;
    conflicts_.fsdp2_strategy_name = in_reshard || (first_version_word && by_config_alone_);
    if (conflicts_.fsdp2_strategy_name) return in_reshard.value_or(worded);
    if (reshard != nullptr) return is_on(reshard) ? FsdpSharding::full_shard : FsdpSharding::shard_grad_op;
    if (by_plugin_ && !arguments_pass_strategy_as_reshard(stack_)) {
      resolver_.assume(key.name(), false, "TrainingArguments' default in this version");
      return FsdpSharding::shard_grad_op;
    }
    if (in_words) return first_version_word ? FsdpSharding::full_shard : worded;
    const Entry* strategy = launched("fsdp_config.sharding_strategy");
    if (text_of(strategy) != "FULL_SHARD")
      resolver_.reaches_nothing(strategy, "FSDP2 reads `reshard_after_forward` instead");
    resolver_.assume(key.name(), true, "accelerate's default");
    return FsdpSharding::full_shard;
  }

  void resolve_groups() {
    Parallelism& parallelism = resolver_.job.parallelism;
    const int processes = parallelism.processes();
    const std::int64_t replicas = settings_.integer("parallelism_config.dp_replicate_size");
    const std::int64_t shards =
        settings_.given<std::int64_t>("parallelism_config.dp_shard_size").value_or(processes / replicas);
    int group = is_hybrid(fsdp_.sharding) ? parallelism.processes_per_node() : processes;
    if (fsdp_.version == 2 && (replicas > 1 || (settings_.has("parallelism_config.dp_shard_size") && shards > 1))) {
      if (replicas * shards != processes) {
        resolver_.reject(
            replicas > 1 ? Key("parallelism_config.dp_replicate_size") : Key("parallelism_config.dp_shard_size"),
            fmt::format("{} copies of {} shards do not make `num_processes` {}", replicas, shards, processes));
      }
      group = static_cast<int>(shards);
      if (replicas > 1)
        fsdp_.sharding = reshards(fsdp_.sharding) ? FsdpSharding::hybrid_shard : FsdpSharding::hybrid_shard_zero2;
    } else if (replicas > 1) {
      resolver_.reject("parallelism_config.dp_replicate_size", "it needs FSDP2; FSDP1 has HYBRID_SHARD");
    }
    // PyTorch's FSDP1 does the same in a group of one.
    if (fsdp_.version == 1 && group == 1) fsdp_.sharding = FsdpSharding::no_shard;
    if (fsdp_.sharding != FsdpSharding::no_shard) parallelism.mesh.split(Axis::shard, group);
    if (fsdp_.sharding == FsdpSharding::no_shard && fsdp_.version == 2) fsdp_.sharding = FsdpSharding::hybrid_shard;
  }

  void resolve_wrapping() {
    const Key key = "fsdp_config.auto_wrap_policy";
    const bool by_word = !by_config_alone_ && has_word("auto_wrap");
    const Entry* given = by_config_alone_ || by_word ? argument(key) : passed_on(key, false);
    if (by_word && given != nullptr && given->reader != Reader::any) given = nullptr;
    const auto detail = [&](Key inner) {
      const Entry* entry = by_config_alone_ || by_word ? argument(inner) : nullptr;
      return entry != nullptr && !is_off(entry->value) ? entry : launched(inner);
    };
    const Entry* classes = detail("fsdp_config.transformer_layer_cls_to_wrap");
    std::string_view policy = text_of(given);
    if (given == nullptr && by_word) {
      const bool by_size = integer_of(argument("fsdp_config.min_num_params"), 0) > 0;
      const bool lacks_class = classes == nullptr && trainer_wraps_fsdp_itself(stack_);
      policy = by_size ? "SIZE_BASED_WRAP" : lacks_class ? "NO_WRAP" : "TRANSFORMER_BASED_WRAP";
    } else if (given == nullptr) {
      policy = resolver_.assume(key.name(), by_config_alone_ ? "TRANSFORMER_BASED_WRAP" : "NO_WRAP",
                                "the default of these versions");
    }
    if (policy == "TRANSFORMER_BASED_WRAP") {
      fsdp_.wrap = WrapPolicy::by_layer;
      if (classes != nullptr) fsdp_.wrap_classes = words_in(classes->value);
    } else if (policy == "SIZE_BASED_WRAP") {
      const Entry* size = detail("fsdp_config.min_num_params");
      fsdp_.min_num_params = integer_of(size, by_launcher_ ? 100'000'000 : 0);
      if (size == nullptr) resolver_.assume("fsdp_config.min_num_params", fsdp_.min_num_params, "accelerate's default");
      if (fsdp_.min_num_params > 0) fsdp_.wrap = WrapPolicy::by_size;
    }
  }

  void resolve_first_version_options() {
    if (fsdp_.version == 2) {
      fsdp_.use_orig_params = true;
      return;
    }
    const bool by_trainer = trainer_wraps_fsdp_itself(stack_);
    const Entry* prefetch = overwritten("fsdp_config.backward_prefetch");
    if (prefetch != nullptr && prefetch->spelling.ends_with("_policy") && prefetch->reader != Reader::any &&
        (by_arguments_ || !launcher_reads_backward_prefetch_policy(stack_))) {
      resolver_.reaches_nothing(prefetch, "this version reads `fsdp_backward_prefetch` instead");
      prefetch = nullptr;
    }
    const std::string_view when = prefetch != nullptr ? text_of(prefetch)
                                                      : resolver_.assume("fsdp_config.backward_prefetch",
                                                                         by_trainer ? "BACKWARD_PRE" : "NO_PREFETCH",
                                                                         "the default of these versions");
    fsdp_.backward_prefetch = when == "BACKWARD_PRE"    ? BackwardPrefetch::pre
                              : when == "BACKWARD_POST" ? BackwardPrefetch::post
                                                        : BackwardPrefetch::none;
    fsdp_.forward_prefetch = is_on(overwritten("fsdp_config.forward_prefetch"));
    fsdp_.limit_all_gathers = flag_of(settings_.find("fsdp_config.limit_all_gathers", Reader::arguments),
                                      !by_trainer && plugin_limits_all_gathers_by_default(stack_));
    const Entry* orig = overwritten("fsdp_config.use_orig_params");
    fsdp_.use_orig_params = flag_of(orig, by_arguments_ ? arguments_use_orig_params_by_default(stack_)
                                                        : by_launcher_ && launcher_uses_orig_params_by_default(stack_));
    if (orig == nullptr)
      resolver_.assume("fsdp_config.use_orig_params", fsdp_.use_orig_params, "the default of these versions");
  }

  void resolve_loading() {
    const Key key = "fsdp_config.cpu_ram_efficient_loading";
    const Key sync = "fsdp_config.sync_module_states";
    const bool launcher_sets = by_launcher_ && launcher_has_ram_efficient_loading(stack_);
    const bool at_launch = flag_of(launched(key), launcher_sets);
    const bool arguments_set = by_arguments_ && arguments_overwrite_ram_efficient(stack_);
    const bool variable = arguments_set ? is_on(argument(key)) : is_on(passed_on(key, false)) || at_launch;
    conflicts_.ram_efficient_overwritten = arguments_set && argument(key) == nullptr && is_on(launched(key));
    if ((arguments_set ? argument(key) : launched(key)) == nullptr) {
      resolver_.assume(
          key.name(), variable,
          arguments_set ? "TrainingArguments' default, which overwrites the environment's" : "accelerate's default");
    }

    const bool syncs =
        flag_of(overwritten(sync), by_arguments_ ? arguments_sync_module_states_by_default(stack_) : launcher_sets);
    if (launcher_sets && at_launch && !flag_of(launched(sync), true)) {
      conflicts_.ram_efficient_without_sync = RaisedBy::launcher;
    } else if (arguments_set && !by_config_alone_ && variable && !syncs) {
      conflicts_.ram_efficient_without_sync = RaisedBy::training_arguments;
    }
    fsdp_.sync_module_states = fsdp_.version == 1 && (syncs || variable);

    // from_pretrained also needs ACCELERATE_USE_FSDP, which the newer TrainingArguments leaves unset until Trainer is
    // built.
    const bool announced =
        by_launcher_ || settings_.flag("env.ACCELERATE_USE_FSDP") || !arguments_build_fsdp_plugin(stack_);
    fsdp_.ram_efficient_loading =
        announced && has_ram_efficient_loading(stack_) && (variable || !ram_efficient_loading_needs_variable(stack_));
    if (variable && !announced) {
      resolver_.reaches_nothing(argument(key), "loading also needs ACCELERATE_USE_FSDP=true in the environment");
    }
  }

  void resolve_checkpointing() {
    const Key key = "fsdp_config.activation_checkpointing";
    // The older Trainer reads this one from its arguments even without `fsdp`.
    const Entry* given =
        by_arguments_ || !arguments_build_fsdp_plugin(stack_) ? settings_.find(key, Reader::arguments) : nullptr;
    fsdp_.activation_checkpointing = is_on(given != nullptr ? given : launched(key));
    if (fsdp_.activation_checkpointing && resolver_.job.training.checkpointing != Checkpointing::none) {
      conflicts_.double_checkpointing = rejects_double_checkpointing(stack_);
      fsdp_.activation_checkpointing = false;
    }
  }

  void resolve_state_dict() {
    const Key key = "fsdp_config.state_dict_type";
    std::string_view type = text_of(by_config_alone_ ? argument(key) : passed_on(key, false));
    if (type.empty()) {
      type = fsdp_.version == 2 && !by_config_alone_ ? "SHARDED_STATE_DICT" : "FULL_STATE_DICT";
      if (settings_.text("save_strategy") != "no") resolver_.assume(key.name(), type, "the default of these versions");
    }
    conflicts_.fsdp2_local_state_dict = fsdp_.version == 2 && type == "LOCAL_STATE_DICT";
    conflicts_.fsdp2_full_state_dict =
        fsdp_.version == 2 && type == "FULL_STATE_DICT" && fsdp2_saves_only_shards(stack_);
    const bool local = fsdp_.version == 1 && type == "LOCAL_STATE_DICT";
    fsdp_.state_dict_type = type == "FULL_STATE_DICT" ? StateDictType::full
                            : local                   ? StateDictType::local
                                                      : StateDictType::sharded;
  }

  Resolver& resolver_;
  const Settings& settings_;
  const Stack& stack_;
  Conflicts& conflicts_;
  Fsdp& fsdp_;
  const std::vector<std::string> words_;  // of `fsdp`
  const bool by_launcher_;
  const bool by_arguments_;
  const bool by_plugin_;        // TrainingArguments hands accelerate a plugin, and no longer sets its variables
  const bool by_config_alone_;  // TrainingArguments builds the whole plugin from its `fsdp_config`
};

}  // namespace

void resolve_fsdp(Resolver& resolver) {
  if (resolver.tool.resolve_own_fsdp != nullptr) return resolver.tool.resolve_own_fsdp(resolver);
  FsdpResolver(resolver).resolve();
}

}  // namespace memplan
