#include "weights/device_map.h"

#include <algorithm>

#include "base/errors.h"
#include "base/limits.h"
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

std::vector<Bytes> limits_of(const Job& job, CausalLm& model, const std::vector<Block>& blocks, DeviceMap map,
                             Bytes capacity) {
  std::vector<Bytes> limits(static_cast<std::size_t>(job.parallelism.visible_gpus),
                            std::max<Bytes>(capacity - bare_context, 0));
  if (map != DeviceMap::sequential) balance(limits, model, blocks, map == DeviceMap::balanced_low_0);
  if (uses_bitsandbytes(job.weights)) std::ranges::transform(limits, limits.begin(), nine_tenths);
  return limits;
}

struct Placement {
  std::vector<int> cards;              // for each block
  std::vector<const Module*> spilled;  // they are counted on the last card
  Bytes fullest = 0;                   // the most that a card's limit had to allow
};

Placement place_blocks(const std::vector<Block>& blocks, const std::vector<Bytes>& limits) {
  // The first card keeps room for the largest block still to come, in case that must be fetched from the host.
  std::vector<Bytes> largest_after(blocks.size());
  for (std::size_t i = blocks.size() - 1; i > 0; --i)
    largest_after[i - 1] = std::max(largest_after[i], blocks[i].bytes);

  Placement placement;
  std::size_t current = 0;
  Bytes used = 0;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const auto need = [&] { return used + blocks[i].bytes + (current == 0 ? largest_after[i] : 0); };
    for (; need() > limits[current] && current + 1 < limits.size(); ++current) used = 0;
    if (need() > limits[current]) placement.spilled.push_back(blocks[i].module);
    placement.fullest = std::max(placement.fullest, need());
    used += blocks[i].bytes;
    placement.cards.push_back(static_cast<int>(current));
  }
  return placement;
}

// The card whose limit is at least `bytes`.
Bytes card_allowing(const Job& job, DeviceMap map, Bytes bytes) {
  const auto ten_ninths = [](Bytes part) { return ceil_div(part, 9) * 10; };
  if (uses_bitsandbytes(job.weights)) bytes = ten_ninths(bytes);
  if (map != DeviceMap::sequential && job.parallelism.visible_gpus == 1) bytes = ten_ninths(bytes);
  return bytes + bare_context;
}

void spill(const Job& job, Process& process, const Module& module) {
  if (!uses_bitsandbytes(job.weights)) {
    throw Unsupported(
        "device_map",
        "no card has room for " + module.path() +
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
  const auto on_cards_of = [&](Bytes capacity) {
    return place_blocks(blocks, limits_of(job, model, blocks, map, capacity));
  };
  const Placement placement = on_cards_of(job.hardware.gpu_memory.value_or(limits::bytes));
  const Placement with_room = on_cards_of(limits::bytes);
  model.process().asks_card_size(card_allowing(job, map, with_room.fullest), placement.cards == with_room.cards);
  for (const Module* module : placement.spilled) spill(job, model.process(), *module);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (placement.cards[i] == 0) continue;
    for (const Parameter* parameter : blocks[i].parameters) places_.emplace(parameter, card(placement.cards[i]));
  }
  cards_ = placement.cards.back() + 1;
}

Place DeviceLayout::place_of(const Parameter& parameter) const {
  const auto found = places_.find(&parameter);
  return found == places_.end() ? Place::card0 : found->second;
}

}  // namespace memplan
