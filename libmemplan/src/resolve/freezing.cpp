// Which layers, and which parts of a vision model, are trained in a job that freezes the others.
#include <fmt/core.h>

#include "base/text.h"
#include "resolve/resolver.h"

namespace memplan {
namespace {

// As LLaMA-Factory's `_setup_freeze_tuning` reads these settings.
std::vector<std::string> unfrozen_patterns(const Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const std::int64_t layers = resolver.job.architecture.layers;
  const std::int64_t count = settings.integer("freeze_trainable_layers");
  const bool spread = settings.flag("use_llama_pro");
  if (count == 0) resolver.reject("freeze_trainable_layers", "it leaves no layer to train");
  if (spread && (count < 0 || layers % count != 0)) {
    resolver.reject("freeze_trainable_layers",
                    fmt::format("with `use_llama_pro` it must divide the {} layers", layers));
  }
  std::vector<std::string> numbers;
  for (std::int64_t i = 0; i < layers; ++i) {
    const bool trained = spread ? (i + 1) % (layers / count) == 0 : count > 0 ? i >= layers - count : i < -count;
    if (trained) numbers.push_back(std::to_string(i));
  }
  std::vector<std::string> patterns = settings.words("freeze_extra_modules");
  for (const std::string& module : settings.words("freeze_trainable_modules")) {
    patterns.push_back(fmt::format(R"(^{}\.\w+\.({})\.{})", resolver.job.architecture.paths.decoder, join(numbers, "|"),
                                   module == "all" ? "" : module));
  }
  return patterns;
}

// Under the names that the vision families give them.
constexpr std::string_view tower_patterns =
    "vision_tower. vision_model. visual.patch_embed. visual.pos_embed. visual.blocks. visual.deepstack_merger_list.";
constexpr std::string_view projector_patterns = "multi_modal_projector. embed_vision. visual.merger.";

void add_patterns(std::vector<std::string>& patterns, std::string_view words) {
  for_each_word(words, ' ', [&](std::string_view word) { patterns.emplace_back(word); });
}

void spare_frozen_parts(Resolver& resolver, Lora& lora, bool tower, bool projector) {
  if (resolver.settings.flag("freeze_language_model"))
    resolver.refuse("freeze_language_model", "adapting the tower or the projector alone");
  // No projector has a layer whose name ends so, and LLaMA-Factory's `all` takes no name from one.
  const bool misses_projector =
      lora.all_linear ? resolver.tool.freezes_towers
                      : lora.target_pattern.empty() &&
                            std::ranges::all_of(lora.targets, [](const auto& name) { return name.ends_with("_proj"); });
  if (tower && !projector && !misses_projector)
    resolver.refuse("freeze_vision_tower", "adapting the projector of a frozen tower");
  if (!tower && projector && (lora.all_linear || !misses_projector)) {
    resolver.assume("projector", "adapted", "beside the tower's adapters; it is frozen, so this errs a little high");
  }
  lora.spares_towers = lora.spares_towers || tower;
}

}  // namespace

void resolve_trained_layers(Resolver& resolver) {
  if (resolver.job.lora || !resolver.settings.has("freeze_trainable_layers")) return;
  resolver.job.weights.trained_patterns = unfrozen_patterns(resolver);
}

void resolve_frozen_parts(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  Job& job = resolver.job;
  if (job.architecture.towers.empty() || job.weights.skips_towers) return;
  const bool tower = settings.given<bool>("freeze_vision_tower").value_or(resolver.tool.freezes_towers);
  const bool projector = settings.given<bool>("freeze_multi_modal_projector").value_or(resolver.tool.freezes_towers);
  const bool language = settings.flag("freeze_language_model");
  if (job.lora) return spare_frozen_parts(resolver, *job.lora, tower, projector);

  std::vector<std::string>& patterns = job.weights.trained_patterns;
  if (!patterns.empty()) {  // only what they name is trained
    if (language) resolver.refuse("freeze_language_model", "freezing it beside a list of what to train");
    if (!projector && resolver.tool.freezes_towers) add_patterns(patterns, projector_patterns);
    return;
  }
  if (!tower && !projector && !language) return;
  if (tower && projector && language) resolver.reject("freeze_language_model", "it leaves nothing to train");
  const auto& paths = job.architecture.paths;
  if (!language) patterns = {fmt::format("^{}.", paths.decoder), fmt::format("^{}.", paths.head)};
  if (!tower) add_patterns(patterns, tower_patterns);
  if (!projector) add_patterns(patterns, projector_patterns);
}

}  // namespace memplan
