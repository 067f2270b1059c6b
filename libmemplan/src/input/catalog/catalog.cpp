#include "input/catalog/catalog.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <iterator>
#include <map>
#include <mutex>
#include <system_error>
#include <utility>

#include "base/embedded.h"
#include "base/errors.h"
#include "base/json.h"
#include "base/nearest.h"
#include "base/text.h"
#include "input/catalog/hub_cache.h"
#include "input/catalog/profile.h"
#include "input/catalog/this_machine.h"

namespace memplan {
namespace fs = std::filesystem;
namespace {

const std::string& profile_name(const CardProfile& profile) { return profile.card.name; }
const std::string& profile_name(const NodeProfile& profile) { return profile.name; }
const std::string& profile_name(const ModelProfile& profile) { return profile.name; }

template <class P>
std::vector<std::string> every_name(const std::vector<P>& profiles) {
  std::vector<std::string> names;
  for (const P& profile : profiles) {
    names.push_back(profile_name(profile));
    names.insert(names.end(), profile.aliases.begin(), profile.aliases.end());
  }
  return names;
}

template <class P, class Predicate>
bool has_name(const P& profile, Predicate matches) {
  return matches(profile_name(profile)) || std::ranges::any_of(profile.aliases, matches);
}

// The first profile with a name or an alias that `matches`.
template <class P, class Predicate>
const P* find_profile(const std::vector<P>& profiles, Predicate matches) {
  for (const P& profile : profiles) {
    if (has_name(profile, matches)) return &profile;
  }
  return nullptr;
}

// Each is parsed once, when it is first asked for. Python makes a catalog for each call.
template <class P>
const P& parse_builtin(const EmbeddedFile& text) {
  static std::mutex parsing;
  static std::map<std::string_view, P> parsed;
  const std::lock_guard lock(parsing);
  if (const auto known = parsed.find(text.file); known != parsed.end()) return known->second;
  return parsed.emplace(text.file, std::get<P>(parse_profile(text.json, std::string(text.file)))).first->second;
}

// A user's profile stands before a built-in one, and hides one of the same name.
template <class P>
std::vector<P> with_builtins(std::vector<P> profiles, std::span<const EmbeddedFile> texts) {
  for (const EmbeddedFile& text : texts) {
    const P& builtin = parse_builtin<P>(text);
    const auto hides = [&](const P& own) { return profile_name(own) == profile_name(builtin); };
    if (std::none_of(profiles.begin(), profiles.end(), hides)) profiles.push_back(builtin);
  }
  return profiles;
}

const std::vector<CardProfile>& parsed_builtin_cards() {
  static const auto cards = with_builtins<CardProfile>({}, builtin_gpus());
  return cards;
}

const std::vector<NodeProfile>& parsed_builtin_nodes() {
  static const auto nodes = with_builtins<NodeProfile>({}, builtin_nodes());
  return nodes;
}

enum class FormFactor : std::uint8_t { kept, dropped };

// What tells one card or node from another: "NVIDIA GeForce RTX 4090" and "rtx4090" both give "4090", and
// "A100 80 GB" and "a100_80g" both give "a10080".
std::string hardware_key(std::string_view name, FormFactor form_factor = FormFactor::kept) {
  constexpr std::string_view noise[] = {"nvidia", "tesla", "geforce", "amd", "instinct", "generation"};
  std::string key;
  for (const std::string& piece : split(lowercase(name), " -_./")) {
    std::string_view word = piece;
    if (std::find(std::begin(noise), std::end(noise), word) != std::end(noise)) continue;
    const bool is_form = word.starts_with("sxm") || word.starts_with("hbm") || word == "pcie" || word == "oam";
    if (is_form && form_factor == FormFactor::dropped) continue;
    if (word.starts_with("rtx")) word.remove_prefix(3);
    if (word.ends_with("gib")) word.remove_suffix(3);
    if (word.ends_with("gb")) word.remove_suffix(2);
    if (word.ends_with('g') && word.find_first_not_of("0123456789") == word.size() - 1) word.remove_suffix(1);
    key += word;
  }
  return key;
}

// Parses only the profiles that hold the name, or else its first number, to keep the command's start quick.
// Null if that does not find it.
template <class P>
const P* builtin_named(std::span<const EmbeddedFile> texts, std::string_view name) {
  const auto find_among_those_with = [&](std::string_view part, const auto& matches) -> const P* {
    for (const EmbeddedFile& text : texts) {
      if (text.json.substr(0, text.json.find(']')).find(part) == std::string_view::npos)
        continue;  // up to the aliases' end
      if (const P& profile = parse_builtin<P>(text); has_name(profile, matches)) return &profile;
    }
    return nullptr;
  };
  const P* exact =
      find_among_those_with(fmt::format("\"{}\"", name), [&](const std::string& known) { return known == name; });
  if (exact != nullptr) return exact;
  constexpr std::string_view digits = "0123456789";
  const std::string_view from_number = name.substr(std::min(name.find_first_of(digits), name.size()));
  const std::string key = hardware_key(name);
  return find_among_those_with(from_number.substr(0, from_number.find_first_not_of(digits)),
                               [&](const std::string& known) { return hardware_key(known) == key; });
}

template <class P>
const P& find_hardware(const std::vector<P>& profiles, std::string_view name, std::string_view kind,
                       std::string_view otherwise) {
  if (const P* found = find_profile(profiles, [&](const std::string& known) { return known == name; })) return *found;
  for (const FormFactor form_factor : {FormFactor::kept, FormFactor::dropped}) {
    const std::string key = hardware_key(name, form_factor);
    const P* found = find_profile(profiles, [&](const std::string& known) { return hardware_key(known) == key; });
    if (found != nullptr) return *found;
  }
  throw InputError(fmt::format("unknown {0} {1}{2} (see `memplan list {0}s`, or give {3})", kind, quote(name),
                               did_you_mean(name, every_name(profiles)), otherwise));
}

std::string why_no_slice(const SliceName& name, const CardProfile* whole) {
  std::vector<std::string> slices;
  if (whole != nullptr) std::ranges::transform(whole->slices, std::back_inserter(slices), &CardProfile::slice);
  return fmt::format("no MIG slice {} is known{}{} (see `memplan list gpus`, or give gpu_memory)", name.slice,
                     whole != nullptr ? " of the " + whole->card.name : "",
                     slices.empty() ? "" : ", which has " + join(slices, ", "));
}

// Letter case is ignored, and the owner may be left out.
const ModelProfile* find_model(const std::vector<ModelProfile>& profiles, const std::string& lowercase_id) {
  return find_profile(profiles, [&](const std::string& known) {
    const std::string id = lowercase(known);
    return id == lowercase_id || id.ends_with('/' + lowercase_id);
  });
}

// A name with other numbers in it is another model, and so is one with another suffix, such as "-AWQ".
std::string suggest_model(const std::string& id, std::vector<std::string> known) {
  constexpr std::size_t most_slips = 2;
  const auto without_owner = [](const std::string& name) { return lowercase(name.substr(name.rfind('/') + 1)); };
  const auto numbers = [](const std::string& name) { return split(name, "abcdefghijklmnopqrstuvwxyz-_."); };
  const std::string name = without_owner(id);
  std::erase_if(known, [&](const std::string& each) {
    const std::string other = without_owner(each);
    return numbers(other) != numbers(name) || (!other.ends_with('-' + name) && edit_distance(name, other) > most_slips);
  });
  const auto best = std::ranges::min_element(known, {}, [&](const std::string& each) {
    return std::pair(edit_distance(name, without_owner(each)), edit_distance(id, each));
  });
  return best != known.end() ? "; did you mean '" + *best + "'?" : "";
}

// Only these are parsed.
std::vector<ModelProfile> builtin_models_mentioning(const std::string& lowercase_id) {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> heads;
    for (const EmbeddedFile& text : builtin_models())
      heads.push_back(lowercase(text.json.substr(0, text.json.find("\"config\""))));
    return heads;
  }();
  const std::string needle = lowercase_id + '"';
  std::vector<ModelProfile> profiles;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i].find(needle) != std::string::npos)
      profiles.push_back(parse_builtin<ModelProfile>(builtin_models()[i]));
  }
  return profiles;
}

ModelConfig read_model_config(const std::string& name, const fs::path& file, const Environment& environment) {
  Value config = parse_json(environment.read_text(file), file.string());
  if (config.get<Value::Object>() == nullptr) throw InputError(file.string() + ": a model's config is a JSON object");
  return {name, file.string(), std::move(config), false, {{}, file.parent_path(), environment}};
}

std::vector<fs::path> profile_files(const fs::path& folder, const Environment& environment) {
  std::vector<fs::path> files;
  try {
    files = environment.files_below(folder);
  } catch (const std::system_error& error) {
    throw InputError(
        fmt::format("{}: cannot read this folder of profiles: {}", folder.string(), error.code().message()));
  }
  std::erase_if(files, [](const fs::path& file) {
    return file.filename().string().starts_with('.') || file.extension() != ".json";
  });
  return files;
}

}  // namespace

CatalogOptions CatalogOptions::from_environment(const Environment& environment) {
  CatalogOptions options;
  for (const std::string& folder : split(environment.variable("MEMPLAN_PATH").value_or(""), ":")) {
    options.profile_folders.push_back(environment.expand_home(folder));
  }
  options.hub_cache = hub_cache_from_environment(environment);
  return options;
}

struct Catalog::Content {
  std::optional<fs::path> hub_cache;
  Families families;
  std::vector<ModelProfile> own_models;
  // Empty unless the user has some of their own, and then followed by the built-in ones.
  std::vector<CardProfile> cards;
  std::vector<NodeProfile> nodes;
  std::mutex probing;
  std::map<std::vector<std::string>, ThisMachine> probed;

  void add(Family family) { families.add(std::move(family)); }
  void add(ModelProfile profile) { own_models.push_back(std::move(profile)); }
  void add(CardProfile profile) { cards.push_back(std::move(profile)); }
  void add(NodeProfile profile) { nodes.push_back(std::move(profile)); }
};

Catalog::Catalog(CatalogOptions options, const Environment& environment)
    : environment_(environment), content_(std::make_shared<Content>()) {
  content_->hub_cache = std::move(options.hub_cache);
  for (const fs::path& folder : options.profile_folders) {
    for (const fs::path& file : profile_files(folder, environment.unconfined())) {
      std::visit([&](auto profile) { content_->add(std::move(profile)); },
                 parse_profile(environment.unconfined().read_text(file), file.string()));
    }
  }
  if (!content_->cards.empty()) content_->cards = with_builtins(content_->cards, builtin_gpus());
  if (!content_->nodes.empty()) content_->nodes = with_builtins(content_->nodes, builtin_nodes());
}

ModelConfig Catalog::model(const std::string& name, const ModelOrigin& origin) const {
  const fs::path path = environment_.expand_home(name);
  if (environment_.is_folder(path)) return read_model_config(name, path / "config.json", environment_);
  if (environment_.exists(path)) return read_model_config(name, path, environment_);

  const std::string id = lowercase(name);
  if (const ModelProfile* own = find_model(content_->own_models, id))
    return {name, own->source, own->config, false, {own->processor, own->source}};
  if (!is_hub_id(name)) throw InputError(fmt::format("model {} is no file, folder or hub id", quote(name)));
  // A cache that the job names is confined like its other files. The operator's own is not.
  std::vector<std::pair<fs::path, Environment>> caches;
  caches.reserve(origin.caches.size() + 1);
  for (const fs::path& cache : origin.caches) caches.emplace_back(cache, environment_);
  if (content_->hub_cache) caches.emplace_back(*content_->hub_cache, environment_.unconfined());
  const bool is_pinned = !origin.revision.empty() && origin.revision != "main";
  for (const auto& [cache, reach] : caches) {
    const auto file = is_pinned ? cached_revision(cache, name, origin.revision, reach) : std::nullopt;
    if (file) return read_model_config(name, *file, reach);
  }
  for (const auto& [cache, reach] : caches) {
    const auto file = cached_config(cache, name, reach);
    if (!file) continue;
    ModelConfig model = read_model_config(name, *file, reach);
    model.of_other_revision = is_pinned;
    return model;
  }
  const std::vector<ModelProfile> candidates = builtin_models_mentioning(id);
  if (const ModelProfile* builtin = find_model(candidates, id)) {
    return {name,
            "the built-in profile of " + builtin->name,
            builtin->config,
            is_pinned,
            {builtin->processor, builtin->source}};
  }
  throw UnknownModel(name, fmt::format("unknown model {}{} (see `memplan list models`, or give its config.json, which "
                                       "`hf download ID config.json` puts in the cache that memplan reads)",
                                       quote(name), suggest_model(name, every_name(models()))));
}

const ThisMachine& Catalog::this_machine(const std::vector<std::string>& ids) const {
  const std::lock_guard lock(content_->probing);
  auto& probed = content_->probed;
  return probed.contains(ids) ? probed[ids] : probed.emplace(ids, probe_this_machine(*this, ids)).first->second;
}

const CardProfile& Catalog::card(std::string_view name) const {
  if (same_ignoring_case(name, "auto")) return this_machine().card;
  if (const std::optional<SliceName> sliced = parse_slice_name(name)) {
    const auto is_same = [&](const std::string& known) { return hardware_key(known) == hardware_key(name); };
    if (const CardProfile* own = find_profile(content_->cards, is_same)) return *own;
    if (const CardProfile* slice = find_slice(*sliced)) return *slice;
    throw InputError(why_no_slice(*sliced, sliced->card.empty() ? nullptr : &whole_card(sliced->card)));
  }
  return whole_card(name);
}

const CardProfile& Catalog::whole_card(std::string_view name) const {
  const CardProfile* builtin = content_->cards.empty() ? builtin_named<CardProfile>(builtin_gpus(), name) : nullptr;
  return builtin != nullptr ? *builtin : find_hardware(cards(), name, "gpu", "gpu_memory");
}

const CardProfile* Catalog::find_slice(const SliceName& name) const {
  const CardProfile* smallest = nullptr;
  const auto look_in = [&](const CardProfile& card) {
    const auto slice = std::ranges::find(card.slices, name.slice, &CardProfile::slice);
    if (slice != card.slices.end() && (smallest == nullptr || slice->memory < smallest->memory)) smallest = &*slice;
  };
  const std::string key = hardware_key(name.card);
  const auto is_that_card = [&](const CardProfile& card) { return hardware_key(card.card.name) == key; };
  const auto is_of_series = [&](const CardProfile& card) {
    return name.card.empty() || hardware_key(card.card.name.substr(0, card.card.name.find('-'))) == key;
  };
  if (std::ranges::none_of(cards(), is_that_card) && std::ranges::any_of(cards(), is_of_series)) {
    for (const CardProfile& card : cards()) {
      if (is_of_series(card)) look_in(card);
    }
    return smallest;
  }
  try {
    look_in(whole_card(name.card));
  } catch (const InputError&) {
    return nullptr;
  }
  return smallest;
}

const NodeProfile& Catalog::node(std::string_view name) const {
  if (same_ignoring_case(name, "auto") || name == ThisMachine::name) return this_machine().node;
  const NodeProfile* builtin = content_->nodes.empty() ? builtin_named<NodeProfile>(builtin_nodes(), name) : nullptr;
  return builtin != nullptr ? *builtin : find_hardware(nodes(), name, "node", "gpu and host_memory");
}

const Families& Catalog::families() const { return content_->families; }

std::vector<ModelProfile> Catalog::models() const { return with_builtins(content_->own_models, builtin_models()); }
const std::vector<CardProfile>& Catalog::cards() const {
  return content_->cards.empty() ? parsed_builtin_cards() : content_->cards;
}
const std::vector<NodeProfile>& Catalog::nodes() const {
  return content_->nodes.empty() ? parsed_builtin_nodes() : content_->nodes;
}

}  // namespace memplan
