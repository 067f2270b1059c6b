#include "weights/device_map.h"

#include <algorithm>
#include <limits>

#include "base/errors.h"
#include "weights/quantization.h"

namespace memplan {
namespace {

// What the driver has taken when accelerate asks for a card's free memory: a context with no kernel loaded yet.
constexpr Bytes bare_context = 512 * MiB;

struct Block {
  const Module* module;
  std::vector<const Parameter*> parameters;
  Bytes bytes = 0;
};

void collect_unsplit(Module& module, const Architecture& architecture, std::vector<Module*>& found) {
  const std::vector<std::string>& classes = architecture.other_layer_classes;
  if (module.kind() == ModuleKind::layer || !module.own_parameters.empty() ||
      std::ranges::find(classes, module.class_name()) != classes.end()) {
    found.push_back(&module);
    return;
  }
  for (const auto& child : module.children()) collect_unsplit(*child, architecture, found);
}

// A tied head goes with the embedding, and takes no room.
std::vector<Block> blocks_in(const Job& job, CausalLm& model) {
  std::vector<Block> blocks;
  for (Module* module : unsplit_modules(model)) {
    if (module == &model.head() && model.head().weight().owner != module) continue;
    Block& block = blocks.emplace_back(Block{module, {}});
    for (const Parameter* parameter : module->parameters()) {
      block.parameters.push_back(parameter);
      block.bytes += expected_bytes(job, model, *parameter);
    }
  }
  return blocks;
}

Bytes nine_tenths(Bytes bytes) { return bytes / 10 * 9; }

// Each card but the last gets its share, and a margin of one layer and a quarter.
void balance(std::vector<Bytes>& limits, CausalLm& model, const std::vector<Block>& blocks, bool spares_first) {
  const std::int64_t cards = std::ssize(limits);
  if (cards == 1) {
    limits[0] = nine_tenths(limits[0]);
    return;
  }
  Bytes total = 0;
  Bytes largest_layer = 0;
  for (const Block& block : blocks) {
    total += block.bytes;
    if (block.module->kind() == ModuleKind::layer) largest_layer = std::max(largest_layer, block.bytes);
  }
  const std::int64_t leaves =
      std::ranges::count_if(model.modules(), [](const Module* module) { return !module->own_parameters.empty(); });
  const Bytes share = total / (spares_first ? cards - 1 : cards) + std::max(largest_layer, total / leaves) * 5 / 4;
  for (std::size_t i = spares_first ? 1 : 0; i + 1 < limits.size(); ++i) limits[i] = std::min(limits[i], share);
  if (!spares_first) return;
  for (std::size_t i = 1; i < limits.size(); ++i) total = std::max<Bytes>(total - limits[i], 0);
  limits[0] = std::min(limits[0], total);
}

std::vector<Bytes> limits_of(const Job& job, CausalLm& model, const std::vector<Block>& blocks, DeviceMap map) {
  const Bytes capacity = job.hardware.gpu_memory.value_or(std::numeric_limits<Bytes>::max() / 2);
  std::vector<Bytes> limits(static_cast<std::size_t>(job.parallelism.visible_gpus),
                            std::max<Bytes>(capacity - bare_context, 0));
  if (map != DeviceMap::sequential) balance(limits, model, blocks, map == DeviceMap::balanced_low_0);
  if (uses_bitsandbytes(job.weights)) std::ranges::transform(limits, limits.begin(), nine_tenths);
  return limits;
}

void spill(const Job& job, Process& process, const Module& module) {
  if (!uses_bitsandbytes(job.weights)) {
    throw Unsupported("device_map: no card has room for " + module.path() +
                      ", and offloading it to the CPU or the disk is not modelled; without the map, memplan says how "
                      "much is missing");
  }
  process.raise(FaultKind::quantized_model_spills, module.path());
}

}  // namespace

std::vector<Module*> unsplit_modules(CausalLm& model) {
  std::vector<Module*> found;
  for (const auto& child : model.children()) collect_unsplit(*child, model.architecture(), found);
  return found;
}

DeviceLayout::DeviceLayout(const Job& job, CausalLm& model, DeviceMap map) {
  if (map != DeviceMap::balanced && map != DeviceMap::balanced_low_0 && map != DeviceMap::sequential) return;
  const std::vector<Block> blocks = blocks_in(job, model);
  const std::vector<Bytes> limits = limits_of(job, model, blocks, map);
  // The first card keeps room for the largest block still to come, in case that must be fetched from the host.
  std::vector<Bytes> largest_after(blocks.size());
  for (std::size_t i = blocks.size() - 1; i > 0; --i)
    largest_after[i - 1] = std::max(largest_after[i], blocks[i].bytes);

  std::size_t current = 0;
  Bytes used = 0;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const auto fits = [&] { return used + blocks[i].bytes + (current == 0 ? largest_after[i] : 0) <= limits[current]; };
    for (; !fits() && current + 1 < limits.size(); ++current) used = 0;
    if (!fits()) spill(job, model.process(), *blocks[i].module);
    used += blocks[i].bytes;
    if (current == 0) continue;
    for (const Parameter* parameter : blocks[i].parameters) places_.emplace(parameter, card(static_cast<int>(current)));
  }
  cards_ = static_cast<int>(current) + 1;
}

Place DeviceLayout::place_of(const Parameter& parameter) const {
  const auto found = places_.find(&parameter);
  return found == places_.end() ? Place::card0 : found->second;
}

}  // namespace memplan
