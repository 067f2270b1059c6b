#include "resolve/resolver.h"

#include <fmt/core.h>

#include <utility>

#include "base/errors.h"
#include "input/recipes/tool.h"

namespace memplan {
namespace {

const ToolRules& rules_of_tool(const Settings& settings) {
  static constexpr ToolRules no_tool{};
  for (const Tool* tool : known_tools()) {
    if (tool->name == settings.text("tool")) return *tool->rules;
  }
  return no_tool;
}

}  // namespace

Resolver::Resolver(const Request& request, ResolvedJob& result)
    : request_(request),
      settings_(request_),
      tool(rules_of_tool(settings_)),
      job(result.job),
      stack(result.job.stack),
      conflicts(result.conflicts),
      refusals(request.refusals()),
      result_(result) {}

void Resolver::amend(Request request) {
  request_ = std::move(request);
  settings_ = Settings(request_);
}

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

void Resolver::refuse(Key key, std::string_view what) {
  refusals.add({spelling(key), fmt::format("{} is not modelled", what)}, where(key));
}

std::string Resolver::spelling(Key key) const {
  return settings.has(key) ? settings.find(key)->spelling : std::string(key.name());
}

}  // namespace memplan
