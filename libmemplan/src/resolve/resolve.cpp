#include "resolve/resolve.h"

#include <fmt/core.h>

#include "base/errors.h"
#include "base/text.h"
#include "input/unknown_value.h"
#include "resolve/resolver.h"

namespace memplan {
namespace {

void check_named_files(const Resolver& resolver) {
  for (const Key key : {Key("deepspeed"), Key("fsdp_config"), Key("accelerator_config"), Key("site")}) {
    const std::optional<std::string> missing = resolver.settings.given<std::string>(key);
    const bool unused = key.name() == "deepspeed" && !resolver.settings.uses_deepspeed();
    if (missing && !unused && !is_off(*missing)) resolver.reject(key, "there is no file " + quote(*missing));
  }
}

void list_given(const Settings& settings, ResolvedJob& result) {
  result.given.reserve(settings.entries().size());
  for (const Entry* entry : settings.entries()) {
    if (entry->setting == nullptr || entry->setting->type == Type::file) continue;
    const Key key(*entry->setting);
    if (settings.find(key) != entry) continue;
    const Value& value = key.name() == "model" ? Value(result.job.model_name) : entry->value;
    if (entry->implied_by.empty()) {
      result.given.push_back({std::string(key.name()), value, entry->spelling, entry->source, entry->line});
    } else if (key.name() == "gpu") {  // a guess that may have been passed over
      const Hardware& hardware = result.job.hardware;
      if (hardware.node.empty() && !hardware.card.name.empty())
        result.assumed.push_back({"gpu", hardware.card.name, entry->implied_by});
    } else if (!key.name().starts_with("versions.")) {  // those are listed as one
      result.assumed.push_back({std::string(key.name()), value, entry->implied_by});
    }
  }
}

}  // namespace

void Resolver::assume_default(Key key, std::string_view why) {
  if (!settings.has(key)) assume(key.name(), default_of(key.setting()), std::string(why));
}

void Resolver::notice(std::string id, std::string message, std::string unknown) {
  result_.notices.push_back({.id = std::move(id), .message = std::move(message), .unknown = std::move(unknown)});
}

void Resolver::doubt(std::string id, Key key, std::string message) {
  result_.notices.push_back({std::move(id), std::move(message), std::string(key.name())});
}

void Resolver::reaches_nothing(const Entry* entry, std::string_view why) {
  if (entry == nullptr || !entry->implied_by.empty()) return;
  notice("setting-reaches-nothing", fmt::format("{}: reaches nothing, since {}", entry->where(), why));
}

std::string Resolver::where(Key key) const {
  return settings.has(key) ? settings.find(key)->where() : std::string(key.name());
}

void Resolver::reject(Key key, std::string_view why) const { throw InputError(fmt::format("{}: {}", where(key), why)); }

void Resolver::refuse(Key key, std::string_view what) const {
  throw Unsupported(fmt::format("{}: {} is not modelled", where(key), what));
}

ResolvedJob resolve(const Request& request, const Catalog& catalog) {
  const Settings settings(request);
  ResolvedJob result;
  result.assumed.reserve(16);
  result.notices = request.notices();
  for (const Notice& notice : result.notices) {
    const bool lacks_model = notice.supplied_by == "model" && !settings.has("model");
    if (lacks_model || notice.id == unknown_value) throw InputError(notice.message);
  }
  Resolver resolver(settings, result);
  review_other_keys(resolver);
  check_named_files(resolver);
  resolve_stack(resolver);
  if (const auto as_read = with_config_over_launch_options(request, resolver)) return resolve(*as_read, catalog);
  if (const auto as_read = with_names_of_trl(request, resolver)) return resolve(*as_read, catalog);
  const Value stored_quantization = resolve_model(resolver, catalog);
  const std::optional<int> cards_in_node = resolve_hardware(resolver, catalog);
  if (const auto as_read = with_precision_of_card(request, resolver)) return resolve(*as_read, catalog);
  resolve_trainer(resolver);
  resolve_towers(resolver);
  resolve_weights(resolver, stored_quantization);
  resolve_lora(resolver);
  resolve_batch(resolver);
  resolve_training(resolver);
  resolve_family(resolver);
  resolve_optimizer(resolver);
  resolve_launch(resolver, cards_in_node);
  if (uses_fsdp(result.job)) resolve_fsdp(resolver);
  if (uses_zero(result.job)) resolve_zero(resolver);
  resolve_device_map(resolver);
  resolve_tool(resolver);
  resolve_evaluation_and_saving(resolver);
  check_job_size(resolver);
  list_given(settings, result);
  return result;
}

}  // namespace memplan
