#include <iterator>
#include <utility>

#include "capi/boundary.h"

using namespace memplan;
using namespace memplan::capi;

namespace {

CatalogOptions catalog_options(const Options& options, const Environment& environment) {
  CatalogOptions result = CatalogOptions::from_environment(environment);
  auto position = result.profile_folders.begin();
  for (const Value& folder : options.get("profiles", Value::Array{})) {
    if (folder.get<std::string>() == nullptr) throw InvalidArgument("option 'profiles' must be a list of folders");
    position = std::next(result.profile_folders.emplace(position, *folder.get<std::string>()));
  }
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
    given.allow({"profiles", "hub_cache", "environment"});
    const Environment environment({.inherits_variables = given.get("environment", true)});
    const CatalogOptions options = catalog_options(given, environment);
    created = new memplan_context{environment, options, Catalog(options, environment)};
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
