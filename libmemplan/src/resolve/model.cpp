// The model, and the limits that keep every size of a job within 64 bits.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/errors.h"
#include "base/json.h"
#include "base/text.h"
#include "input/catalog/hub_cache.h"
#include "resolve/resolver.h"
#include "resolve/unsloth.h"

namespace memplan {
namespace {

struct ConfigLimit {
  std::string_view keys;
  std::int64_t most;
};

constexpr std::array config_limits = std::to_array<ConfigLimit>({
    {"num_hidden_layers n_layer num_layers depth", limits::layers},
    {"num_local_experts num_experts n_routed_experts n_shared_experts num_experts_per_tok", limits::experts},
    {"hidden_size n_embd intermediate_size moe_intermediate_size n_inner ffn_dim num_attention_heads n_head "
     "num_key_value_heads head_dim",
     limits::width},
    {"vocab_size n_positions", limits::vocabulary},
});

// Before the config is read, since reading it builds a list of its layers.
void check_config(const Value& config, const std::string& source, double& experts) {
  for (const auto& [name, value] : *config.get<Value::Object>()) {
    if (value.get<Value::Object>() != nullptr && name.ends_with("_config")) check_config(value, source, experts);
    const auto* integer = value.get<std::int64_t>();
    const auto* real = value.get<double>();
    const auto* text = value.get<std::string>();
    const double number = integer != nullptr ? static_cast<double>(*integer)
                          : real != nullptr  ? *real
                          : text != nullptr  ? parse_number(*text).value_or(0)
                                             : 0;
    if (name.ends_with("_experts")) experts = std::max(experts, number);
    for (const ConfigLimit& limit : config_limits) {
      if (number <= static_cast<double>(limit.most)) continue;
      for_each_word(limit.keys, ' ', [&, &key = name, line = value.line()](std::string_view limited) {
        if (key == limited)
          throw InputError(fmt::format("{}: {}: past the limit of {}", place(source, line), key, limit.most));
      });
    }
  }
}

Value read_model(Resolver& resolver, const Catalog& catalog, const Value& config, const std::string& source) {
  if (config.get<Value::Object>() == nullptr) throw InputError(source + ": expected a model's config, as an object");
  check_config(config, source, resolver.experts);
  try {
    resolver.job.architecture = read_architecture(config, catalog.families());
  } catch (const Unsupported& error) {
    resolver.refusals.add({resolver.spelling("model"), error.what()}, place(source, 0));
    throw;
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", place(source, 0), error.what()));
  }
  if (resolver.settings.flag("trust_remote_code") && config.find("auto_map") != nullptr) {
    resolver.notice("not-counted", resolver.where("trust_remote_code") +
                                       ": this model brings its own code, and the estimate is for transformers' code");
  }
  const Value* quantization = config.find("quantization_config");
  return quantization != nullptr ? *quantization : Value{};
}

double real(std::int64_t count) { return static_cast<double>(count); }

ModelConfig look_up_model(Resolver& resolver, const Catalog& catalog, const std::string& name) {
  const Environment& environment = resolver.settings.environment();
  ModelOrigin origin;
  const Entry* revision = nullptr;
  std::map<std::string, std::string> variables;
  for (const Entry* entry : resolver.settings.entries()) {
    if (entry->other == nullptr) continue;
    const std::string text = plain_text(entry->value);
    if (text.empty() || text == "None") continue;
    switch (whereabouts_in(entry->spelling)) {
      case Whereabouts::nothing: break;
      case Whereabouts::revision:
        revision = entry;
        origin.revision = text;
        break;
      case Whereabouts::cache: origin.caches = {environment.expand_home(text)}; break;
      case Whereabouts::variable: variables[entry->spelling.substr(entry->spelling.find('.') + 1)] = text; break;
    }
  }
  if (const auto cache = variables.empty() ? std::nullopt : hub_cache_from_environment(environment, variables)) {
    origin.caches.push_back(*cache);
  }
  ModelConfig model = catalog.model(name, origin);
  if (model.of_other_revision && revision != nullptr) {
    resolver.notice("revision-not-cached",
                    fmt::format("{}: {} is in no cache, so the answer is for {}; fetch it with `hf download ID "
                                "config.json --revision REVISION`",
                                revision->where(), quote(origin.revision), place(model.source, 0)),
                    "the config of that revision");
  }
  return model;
}

Value read_given_model(Resolver& resolver, const Catalog& catalog) {
  const Entry* entry = resolver.settings.find("model");
  if (entry == nullptr) throw InputError("model: none was given; name a hub id, a folder or a config.json");
  Job& job = resolver.job;
  if (const auto* name = entry->value.get<std::string>()) {
    const auto by_id = [&](const std::string& id) { return look_up_model(resolver, catalog, id); };
    ModelConfig model =
        resolver.settings.flag("use_unsloth") ? unsloth_checkpoint(resolver, catalog, *name, by_id) : by_id(*name);
    resolver.processor = std::move(model.processor);
    job.model_name = model.name;
    return read_model(resolver, catalog, model.config, model.source);
  }
  if (entry->value.get<Value::Object>() == nullptr) resolver.reject("model", "expected a hub id, a path or a config");
  Value quantization = read_model(resolver, catalog, entry->value, entry->source);
  const Value* name = entry->value.find("_name_or_path");
  const bool named = name != nullptr && name->get<std::string>() != nullptr && !name->get<std::string>()->empty();
  job.model_name = named ? *name->get<std::string>() : job.architecture.model_type;
  return quantization;
}

// A plain model that brings no refusal of its own.
Architecture stand_in_model(const Catalog& catalog) {
  const Value config =
      Value::Object{{"model_type", "llama"},     {"vocab_size", 1024},      {"hidden_size", 1024},
                    {"intermediate_size", 1024}, {"num_hidden_layers", 32}, {"num_attention_heads", 8}};
  return read_architecture(config, catalog.families());
}

}  // namespace

Value resolve_model(Resolver& resolver, const Catalog& catalog) {
  std::optional<Value> quantization;
  resolver.refusals.tolerate([&] { quantization = read_given_model(resolver, catalog); });
  // The job is refused then, and the later steps only look for what else is.
  resolver.has_stand_in_model = !quantization;
  if (!quantization) resolver.job.architecture = stand_in_model(catalog);
  return quantization.value_or(Value{});
}

std::optional<Architecture> read_further_model(Resolver& resolver, const Catalog& catalog, Key key,
                                               const Value& model) {
  const auto* name = model.get<std::string>();
  const bool is_config = model.get<Value::Object>() != nullptr && model.find("model_type") != nullptr;
  if (name == nullptr && !is_config) {
    if (model.get<Value::Object>() == nullptr) resolver.reject(key, "expected a hub id, a path or a config");
    resolver.refuse(key, "a mapping of several models");
    return std::nullopt;
  }
  try {
    const Value config = name != nullptr ? catalog.model(*name, {}).config : model;
    check_config(config, resolver.where(key), resolver.experts);
    if (config.find("quantization_config") == nullptr) return read_architecture(config, catalog.families());
    resolver.refuse(key, "a further model that is stored quantized");
  } catch (const Unsupported& error) {
    resolver.refusals.add({resolver.spelling(key), error.what()}, resolver.where(key));
  } catch (const InputError& error) {
    resolver.reject(key, error.what());
  }
  return std::nullopt;
}

void check_job_size(const Resolver& resolver) {
  const Job& job = resolver.job;
  const Architecture& model = job.architecture;
  const double length = real(std::max(job.batch.length, job.evaluation ? job.evaluation->length : 0));
  const double rows = real(std::max(job.batch.rows, job.evaluation ? job.evaluation->rows : 1));
  if (rows * length > real(limits::tokens)) {
    const Key key = rows <= length                ? Key("max_length")
                    : rows > real(job.batch.rows) ? Key("per_device_eval_batch_size")
                                                  : Key("per_device_train_batch_size");
    resolver.reject(key, fmt::format("{} rows of {} tokens are past the limit of {} tokens in a batch", rows, length,
                                     limits::tokens));
  }
  if ((job.training.trainer.compares_answers || job.generation) && rows > real(limits::scored_rows)) {
    resolver.reject(
        rows > real(job.batch.rows) ? Key("per_device_eval_batch_size") : Key("per_device_train_batch_size"),
        fmt::format("{} rows are past this trainer's limit of {}", rows, limits::scored_rows));
  }
  if (job.images) check_images_in_batch(resolver, rows);
  const auto check = [&](Key key, std::string_view what, double elements) {
    if (elements <= real(limits::elements)) return;
    resolver.reject(key, fmt::format("{} would be {:.1e} elements, past the limit of {:.1e}", what, elements,
                                     real(limits::elements)));
  };
  const double tokens =
      std::max(rows, job.generation ? real(job.generation->rows) : 0) * length * job.parallelism.visible_gpus;
  const double width =
      std::max({real(model.hidden_size), real(model.intermediate_size), real(model.heads) * real(model.head_dim)});
  const double weights = (model.layers * width * resolver.experts + real(model.vocab_size)) * real(model.hidden_size);
  check("model", "the weights of a node's ranks", weights * job.parallelism.processes_per_node());
  check("max_length", "the attention scores",
        model.layers * real(model.heads) * tokens * (job.batch.flattened ? rows * length : length));
  check("max_length", "the activations", model.layers * width * resolver.experts * tokens);
  if (job.training.experts == Experts::batched_mm) {
    check("max_length", "the experts' weights gathered for each token",
          model.layers * width * real(model.hidden_size) * tokens);
  }
  if (job.evaluation) {
    check("eval_rows", "the kept logits", real(job.evaluation->dataset_rows) * length * real(model.vocab_size));
  }
}

}  // namespace memplan
