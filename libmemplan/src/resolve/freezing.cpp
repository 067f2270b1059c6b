// Which layers are trained, in a job that freezes the others.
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

}  // namespace

void resolve_trained_layers(Resolver& resolver) {
  if (resolver.job.lora || !resolver.settings.has("freeze_trainable_layers")) return;
  resolver.job.weights.trained_patterns = unfrozen_patterns(resolver);
}

}  // namespace memplan
