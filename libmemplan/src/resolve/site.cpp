#include <fmt/core.h>

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "resolve/resolver.h"

namespace memplan {
namespace {

bool names_card(const std::string& name, const Card& card, const Catalog& catalog) {
  try {
    return catalog.card(name).card.name == card.name;
  } catch (const InputError&) {
    return false;  // it has no profile, and the job's card has
  }
}

}  // namespace

void resolve_site(Resolver& resolver, const Catalog& catalog) {
  const Settings& settings = resolver.settings;
  Site& site = resolver.job.site;
  site = {settings.given<std::int64_t>("site.cuda_context"), settings.given<std::int64_t>("site.nccl"),
          settings.given<std::int64_t>("site.interpreter")};

  const Card& card = resolver.job.hardware.card;
  if (!settings.has("site.card") || card.name.empty() || (!site.cuda_context && !site.nccl)) return;
  const auto is_this_card = [&](const std::string& name) { return names_card(name, card, catalog); };
  if (std::ranges::any_of(split(settings.text("site.card"), ","), is_this_card)) return;
  site.cuda_context = site.nccl = std::nullopt;
  resolver.notice("site-of-another-card",
                  fmt::format("{}: the profile was fitted on {}, so the {} keeps the built-in CUDA context and NCCL",
                              resolver.where("site.card"), quote(settings.text("site.card")), card.name));
}

}  // namespace memplan
