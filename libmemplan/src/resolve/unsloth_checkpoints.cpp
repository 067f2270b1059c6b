// Unsloth swaps a model's name for that of its own copy (unsloth/models/loader_utils.py and mapper.py).
#include <fmt/core.h>

#include <optional>

#include "base/errors.h"
#include "base/text.h"
#include "resolve/unsloth.h"

namespace memplan {
namespace {

constexpr std::string_view unsloth_owner = "unsloth/";
constexpr std::string_view dynamic_suffix = "-unsloth-bnb-4bit";
constexpr std::string_view plain_suffix = "-bnb-4bit";

// Of the families that are modelled, those models whose 4-bit copy is dynamic: it leaves some modules in 16 bits.
constexpr std::string_view with_dynamic_copies =
    "deepseek-r1-0528-qwen3-8b deepseek-r1-distill-llama-8b deepseek-r1-distill-qwen-1.5b deepseek-r1-distill-qwen-7b "
    "deepseek-r1-distill-qwen-14b llama-3.1-8b llama-3.1-8b-instruct meta-llama-3.1-8b meta-llama-3.1-8b-instruct "
    "llama-3.2-1b llama-3.2-1b-instruct llama-3.2-3b llama-3.2-3b-instruct llama-3.3-70b-instruct "
    "mistral-small-24b-base-2501 mistral-small-24b-instruct-2501 qwq-32b qwen2.5-0.5b qwen2.5-0.5b-instruct "
    "qwen2.5-1.5b qwen2.5-1.5b-instruct qwen2.5-3b qwen2.5-3b-instruct qwen2.5-7b qwen2.5-7b-instruct qwen2.5-14b "
    "qwen2.5-14b-instruct qwen3-0.6b qwen3-0.6b-base qwen3-1.7b qwen3-1.7b-base qwen3-4b qwen3-4b-base "
    "qwen3-4b-instruct-2507 qwen3-4b-thinking-2507 qwen3-8b qwen3-8b-base qwen3-14b qwen3-14b-base qwen3-32b "
    "gemma-3-270m gemma-3-270m-it gemma-3-1b-it gemma-3-1b-pt gemma-3-4b-it gemma-3-4b-pt gemma-3-12b-it "
    "gemma-3-12b-pt gemma-3-27b-it gemma-3-27b-pt phi-4";

// Without the owner, or a suffix of Unsloth's.
std::string bare_model_name(std::string_view id) {
  id.remove_prefix(id.find('/') + 1);
  for (const std::string_view suffix : {dynamic_suffix, plain_suffix}) {
    if (lowercase(id).ends_with(suffix)) id.remove_suffix(suffix.size());
  }
  return std::string(id);
}

// Its copies have the original's name, but for Meta's prefix, and the original's config.
std::optional<std::string> original_of(const Catalog& catalog, const std::string& bare) {
  const auto is_same = [wanted = lowercase(bare)](const std::string& id) {
    const std::string name = lowercase(id.substr(id.find('/') + 1));
    return name == wanted || name == "meta-" + wanted || "meta-" + name == wanted;
  };
  for (const ModelProfile& profile : catalog.models()) {
    if (profile.name.starts_with(unsloth_owner)) continue;
    if (is_same(profile.name) || std::ranges::any_of(profile.aliases, is_same)) return profile.name;
  }
  return std::nullopt;
}

}  // namespace

ModelConfig unsloth_checkpoint(Resolver& resolver, const Catalog& catalog, const std::string& name,
                               const std::function<ModelConfig(const std::string&)>& look_up) {
  const Environment& environment = resolver.settings.environment();
  if (environment.exists(environment.expand_home(name)) || std::ranges::count(name, '/') != 1) return look_up(name);
  const auto find = [&](const std::string& id) -> std::optional<ModelConfig> {
    try {
      return look_up(id);
    } catch (const UnknownModel&) {
      return std::nullopt;
    }
  };
  const std::string id = lowercase(name);
  const std::string bare = bare_model_name(name);
  const bool is_own = id.starts_with(unsloth_owner);
  const bool swaps = !resolver.settings.flag("use_exact_model_name");
  const bool asks_4bit = resolver.settings.flag("load_in_4bit");
  const bool names_copy = is_own && id.ends_with(plain_suffix);
  const bool loads_copy = names_copy ? asks_4bit || !swaps : asks_4bit && swaps && !id.ends_with(plain_suffix);
  const bool dynamic =
      loads_copy && (names_copy ? id.ends_with(dynamic_suffix) : is_listed(lowercase(bare), with_dynamic_copies));
  const std::string loaded = dynamic && !names_copy      ? fmt::format("{}{}{}", unsloth_owner, bare, dynamic_suffix)
                             : names_copy && !loads_copy ? fmt::format("{}{}", unsloth_owner, bare)
                                                         : name;
  if (loaded != name) resolver.assume("checkpoint", loaded, "Unsloth loads it in place of the one that is named");
  if (std::optional<ModelConfig> model = find(loaded)) return *model;

  std::optional<ModelConfig> model = names_copy ? std::nullopt : find(name);
  const std::optional<std::string> original = !model && is_own ? original_of(catalog, bare) : std::nullopt;
  if (original) model = look_up(resolver.assume("config", *original, "Unsloth's copy is in no cache"));
  if (!model || (loads_copy && !asks_4bit)) return look_up(loaded);  // which says that it is unknown
  if (dynamic) {
    resolver.notice("checkpoint-not-cached",
                    fmt::format("{}: Unsloth loads {}, which leaves some modules in 16 bits. Its config is in no "
                                "cache, so all are counted in 4; fetch it with `hf download {} config.json`",
                                resolver.where("model"), loaded, loaded),
                    "the modules that this checkpoint leaves in 16 bits");
  }
  model->name = name;
  return *model;
}

}  // namespace memplan
