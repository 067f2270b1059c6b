#include "tools/defaults.h"

namespace memplan {

bool is_shared_default(const Resolver& resolver, Key key) {
  if (resolver.settings.has(key)) return false;
  return key.name() == "gradient_checkpointing_kwargs.use_reentrant" ||
         (key.name() == "device_map" && !resolver.job.weights.from_config);
}

void default_reentrant(Resolver& resolver, bool reentrant, const char* why) {
  constexpr Key key = "gradient_checkpointing_kwargs.use_reentrant";
  Checkpointing& kind = resolver.job.training.checkpointing;
  if (kind == Checkpointing::none || resolver.settings.has(key)) return;
  kind = resolver.assume(key.name(), reentrant, why) ? Checkpointing::reentrant : Checkpointing::non_reentrant;
}

void default_allocator(Resolver& resolver, std::string_view options, const char* why) {
  if (options.empty() || resolver.settings.has("pytorch_cuda_alloc_conf")) return;
  resolver.job.allocator = parse_allocator_options(resolver.assume("pytorch_cuda_alloc_conf", options, why));
}

void load_on_own_card(Resolver& resolver) {
  if (resolver.settings.has("device_map") || uses_zero3(resolver.job) || resolver.job.weights.from_config) return;
  resolver.assume("device_map", "cuda", "the tool loads the model onto each rank's card");
  resolver.job.parallelism.device_map = DeviceMap::own_card;
  resolver.job.weights.low_cpu_mem_usage = true;
}

}  // namespace memplan
