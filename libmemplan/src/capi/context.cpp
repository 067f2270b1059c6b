#include <memory>
#include <utility>

#include "capi/boundary.h"
#include "input/system/confinement.h"

using namespace memplan;
using namespace memplan::capi;

namespace {

bool has_option(const Options& options, std::string_view key) {
  return options.find(key) != nullptr && !options.find(key)->is_null();
}

Environment environment_from(const Options& options) {
  const std::vector<std::string> trusted = options.texts("trusted_paths");
  Environment::Options chosen{.inherits_variables = options.get("environment", true),
                              .trusted_paths = {trusted.begin(), trusted.end()}};
  if (has_option(options, "confine")) {
    const std::string folder = options.get("confine", std::string());
    if (folder.empty()) throw InvalidArgument("option 'confine' must be a folder, or 'none'");
    chosen.confinement = folder == "none" ? std::make_shared<Confinement>() : std::make_shared<Confinement>(folder);
  }
  return Environment(std::move(chosen));
}

TimeLimit time_limit_from(const Options& options) {
  if (!has_option(options, "timeout_ms")) return {};
  const auto milliseconds = options.get<std::int64_t>("timeout_ms", 0);
  if (milliseconds < 1) throw InvalidArgument("option 'timeout_ms' must be at least 1");
  return TimeLimit(milliseconds);
}

CatalogOptions catalog_options(const Options& options, const Environment& environment) {
  CatalogOptions result = CatalogOptions::from_environment(environment);
  const std::vector<std::string> folders = options.texts("profiles");
  result.profile_folders.insert(result.profile_folders.begin(), folders.begin(), folders.end());
  if (const Value* cache = options.find("hub_cache")) {
    result.hub_cache.reset();
    if (!cache->is_null()) result.hub_cache = options.get("hub_cache", std::string());
  }
  return result;
}

}  // namespace

memplan_status memplan_context_new(const char* options_json, memplan_context** context, memplan_error** error) {
  return guard(error, [&] {
    auto& created = output(context, "context");
    const Options given(optional_text_argument(options_json, "options_json"));
    given.allow({"profiles", "hub_cache", "environment", "confine", "trusted_paths", "timeout_ms"});
    const Environment environment = environment_from(given);
    const CatalogOptions options = catalog_options(given, environment);
    created = new memplan_context{environment, options, Catalog(options, environment), time_limit_from(given)};
  });
}

memplan_status memplan_context_add_profiles(memplan_context* context, const char* folder, memplan_error** error) {
  return guard(error, [&] {
    CatalogOptions options = argument(context, "context").options;
    options.profile_folders.emplace(options.profile_folders.begin(), &argument(folder, "folder"));
    context->catalog = Catalog(options, context->environment);
    context->options = std::move(options);
  });
}

void memplan_context_free(memplan_context* context) { delete context; }
