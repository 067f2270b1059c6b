#include "input/catalog/this_machine.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <istream>
#include <system_error>
#include <utility>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

namespace memplan {
namespace {

constexpr std::chrono::seconds smi_time_limit(10);  // without persistence mode, it first starts each card
constexpr std::size_t smi_output_limit = std::size_t{64} << 10;

[[noreturn]] void cannot_probe(const std::string& why) {
  throw InputError(why + "; name the card instead (see `memplan list gpus`)");
}

std::vector<std::string> run_smi(const Environment& environment, std::vector<std::string> words) {
  using End = ProgramRun::End;
  ProgramRun smi;
  try {
    words.insert(words.begin(), "nvidia-smi");
    smi = environment.run(std::move(words), smi_time_limit, smi_output_limit);
  } catch (const std::system_error& error) {
    cannot_probe("nvidia-smi cannot be run: " + error.code().message());
  }
  if (smi.end == End::printed_too_much) cannot_probe("nvidia-smi prints too much");
  if (smi.end == End::timed_out)
    cannot_probe(fmt::format("nvidia-smi did not answer within {} s", smi_time_limit.count()));
  if (smi.end == End::failed) cannot_probe("nvidia-smi failed, and said " + quote(trim(smi.output)));
  return split(smi.output, "\n");
}

// One line for each card.
std::vector<std::string> ask_smi(const Environment& environment, const std::string& fields) {
  return run_smi(environment, {"--query-gpu=" + fields, "--format=csv,noheader,nounits"});
}

std::string smi_name(const std::string& line) {
  return std::string(trim(std::string_view(line).substr(0, line.find(','))));
}

std::optional<double> smi_number(const std::string& line, std::size_t field) {
  const std::vector<std::string> fields = split(line, ",");
  const auto number =
      field < fields.size() ? parse_number(fields[field].substr(0, fields[field].find(' '))) : std::nullopt;
  return number && *number >= 0 && *number <= 1e9 ? number : std::nullopt;
}

Bytes smi_total(const std::string& line) {
  const std::optional<double> total = smi_number(line, 1);
  if (!total && line.find("N/A") != std::string::npos)
    cannot_probe("nvidia-smi does not tell this card's memory: " + quote(line));
  if (!total) cannot_probe("nvidia-smi's answer is not understood: " + quote(line));
  return static_cast<Bytes>(*total) * MiB;
}

// Older drivers lack some fields, and fail when asked for one.
std::optional<double> smi_detail(const Environment& environment, const std::string& field, std::size_t index) {
  try {
    const std::vector<std::string> lines = ask_smi(environment, field);
    return index < lines.size() ? smi_number(lines[index], 0) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::optional<int> smi_generation(const Environment& environment, std::size_t index) {
  const std::optional<double> capability = smi_detail(environment, "compute_cap", index);
  return capability ? std::optional(static_cast<int>(std::lround(std::min(*capability, 99.0) * 10))) : std::nullopt;
}

struct MigDevice {
  std::size_t card = 0;
  SliceName name;
  std::string uuid;
};

// `nvidia-smi -L` prints "MIG 3g.40gb Device 0: (UUID: MIG-...)" for each slice, below its card's line.
std::vector<MigDevice> list_mig_devices(const Environment& environment, std::size_t present) {
  std::vector<MigDevice> devices;
  std::size_t cards = 0;
  for (const std::string& line : run_smi(environment, {"-L"})) {
    if (line.starts_with("GPU ")) ++cards;
    if (!line.starts_with("MIG ")) continue;
    const std::vector<std::string> words = split(line, " ()");
    const std::optional<SliceName> name = parse_slice_name(words.size() > 1 ? words[1] : "");
    if (!name || cards == 0 || cards > present) cannot_probe("nvidia-smi's answer is not understood: " + quote(line));
    devices.push_back({cards - 1, *name, words.back()});
  }
  return devices;
}

struct Partitions {
  std::vector<bool> is_cut;  // for each card
  std::vector<MigDevice> devices;
};

Partitions find_partitions(const Environment& environment, std::size_t present, bool by_slice_id) {
  Partitions found{std::vector<bool>(present)};
  bool is_told = true;
  try {
    const std::vector<std::string> modes = ask_smi(environment, "mig.mode.current");
    for (std::size_t card = 0; card < std::min(present, modes.size()); ++card) {
      found.is_cut[card] = modes[card].find("Enabled") != std::string::npos;
    }
  } catch (const InputError&) {
    is_told = false;
  }
  const bool has_slices = by_slice_id || std::ranges::count(found.is_cut, true) > 0;
  try {
    if (has_slices || !is_told) found.devices = list_mig_devices(environment, present);
  } catch (const InputError&) {
    if (has_slices) throw;  // or else the driver is older than MIG
  }
  for (const MigDevice& device : found.devices) found.is_cut[device.card] = true;
  return found;
}

struct VisibleCards {
  std::vector<std::size_t> candidates;
  std::size_t count = 0;
};

// Nothing for all of them.
std::optional<std::vector<std::string>> visible_ids(const Environment& environment,
                                                    const std::vector<std::string>& of_job) {
  if (!of_job.empty()) return of_job;
  const std::optional<std::string> variable = environment.variable("CUDA_VISIBLE_DEVICES");
  return variable ? std::optional(split(*variable, ",")) : std::nullopt;
}

VisibleCards visible_cards(std::size_t present, const std::optional<std::vector<std::string>>& chosen) {
  const bool all = !chosen;
  const std::vector<std::string> ids = chosen.value_or(std::vector<std::string>{});
  VisibleCards visible;
  if (all || (!ids.empty() && ids[0].starts_with("GPU-"))) {
    for (std::size_t index = 0; index < present; ++index) visible.candidates.push_back(index);
    visible.count = all ? present : std::min(present, ids.size());
    return visible;
  }
  for (const std::string& id : ids) {
    const double index = parse_number(id).value_or(-1);
    if (index < 0 || index >= static_cast<double>(present)) break;  // CUDA stops at the first bad one
    visible.candidates.push_back(static_cast<std::size_t>(index));
  }
  visible.count = std::min(present, visible.candidates.size());
  return visible;
}

// PyTorch sees less than nvidia-smi's total, by what the driver reserves. A profile holds that figure.
ThisMachine with_card(const Catalog& catalog, const std::string& line, std::size_t index) {
  const std::string name = smi_name(line);
  const Bytes total = smi_total(line);
  if (same_ignoring_case(name, "auto")) cannot_probe("nvidia-smi's answer is not understood: " + quote(line));
  try {
    CardProfile known = catalog.card(name);
    if (known.memory <= total) return {known};
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): it is then asked about
  }
  const std::optional<int> generation = smi_generation(catalog.environment(), index);
  const std::optional<double> reserved = smi_detail(catalog.environment(), "memory.reserved", index);
  CardProfile card;
  card.card.name = name;
  if (generation) card.card.compute_capability = *generation;
  card.memory = std::max<Bytes>(total - static_cast<Bytes>(reserved.value_or(0)) * MiB, 1);
  card.source = "nvidia-smi";
  return {.card = card, .lacks_details = !generation || !reserved};
}

// nvidia-smi's total is the whole card's, so only a profile tells what a slice has.
ThisMachine with_slice(const Catalog& catalog, const std::string& line, const MigDevice& device) {
  SliceName name = device.name;
  const std::string card_name = smi_name(line);
  name.card = parse_slice_name(card_name).value_or(SliceName{card_name}).card;
  if (const CardProfile* known = catalog.find_slice(name)) return {*known};
  CardProfile card{.memory = name.nominal, .source = "nvidia-smi", .slice = name.slice};
  card.card.name = name_of_slice(name.card, name.slice);
  if (const auto generation = smi_generation(catalog.environment(), device.card))
    card.card.compute_capability = *generation;
  return {.card = card, .lacks_details = true};
}

// A whole card or a slice that the job may get.
struct Device {
  std::size_t card = 0;
  const MigDevice* slice = nullptr;
  Bytes nominal = 0;
};

std::vector<Device> slices_with_ids(const Partitions& partitions, const std::vector<std::string>& ids) {
  std::vector<Device> devices;
  for (const std::string& id : ids) {
    const std::size_t before = devices.size();
    for (const MigDevice& slice : partitions.devices) {
      if (slice.uuid.starts_with(id)) devices.push_back({slice.card, &slice, slice.name.nominal});
    }
    if (devices.size() == before) cannot_probe("nvidia-smi lists no MIG slice " + quote(id));
  }
  return devices;
}

std::vector<Device> devices_on(const std::vector<std::size_t>& cards, const std::vector<std::string>& lines,
                               const Partitions& partitions) {
  std::vector<Device> devices;
  for (const std::size_t card : cards) {
    const std::size_t before = devices.size();
    if (!partitions.is_cut[card]) devices.push_back({card, nullptr, smi_total(lines[card])});
    for (const MigDevice& slice : partitions.devices) {
      if (slice.card == card) devices.push_back({card, &slice, slice.name.nominal});
    }
    if (devices.size() == before)
      cannot_probe(fmt::format("card {} is in MIG mode, and nvidia-smi lists no slice of it", card));
  }
  return devices;
}

// Not decoded, since the name of a cgroup may be any bytes.
std::string kernel_file(const Environment& environment, const std::filesystem::path& path) {
  try {
    std::string bytes;
    std::getline(*environment.open(path), bytes, '\0');
    return bytes;
  } catch (const InputError&) {
    return "";
  }
}

// The tightest limit of this process's cgroup and those above it, in either version's layout.
Bytes host_memory_limit(const Environment& environment) {
  auto least = static_cast<double>(environment.physical_memory());
  for (const std::string& line : split(kernel_file(environment, "/proc/self/cgroup"), "\n")) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    const std::filesystem::path root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    std::filesystem::path group =
        std::filesystem::path(line.substr(std::min(line.find('/'), line.size()))).relative_path();
    for (bool at_root = false; !at_root; group = group.parent_path()) {
      at_root = group.empty();
      const std::string limit =
          kernel_file(environment, root / group / (unified ? "memory.max" : "memory.limit_in_bytes"));
      least = std::min(least, parse_number(trim(limit)).value_or(least));
    }
  }
  return static_cast<Bytes>(least);
}

}  // namespace

ThisMachine probe_this_machine(const Catalog& catalog, const std::vector<std::string>& ids) {
  const Environment& environment = catalog.environment();
  const std::vector<std::string> lines = ask_smi(environment, "name,memory.total");
  if (lines.empty()) cannot_probe("nvidia-smi lists no card");
  const std::optional<std::vector<std::string>> chosen = visible_ids(environment, ids);
  const bool by_slice_id = chosen && !chosen->empty() && chosen->front().starts_with("MIG-");
  const Partitions partitions = find_partitions(environment, lines.size(), by_slice_id);
  const VisibleCards visible =
      by_slice_id ? VisibleCards{.count = chosen->size()} : visible_cards(lines.size(), chosen);
  if (visible.count == 0) cannot_probe("CUDA_VISIBLE_DEVICES leaves no card");
  const std::vector<Device> devices =
      by_slice_id ? slices_with_ids(partitions, *chosen) : devices_on(visible.candidates, lines, partitions);
  const auto [smallest, largest] = std::ranges::minmax(devices, {}, &Device::nominal);
  ThisMachine machine = smallest.slice != nullptr ? with_slice(catalog, lines[smallest.card], *smallest.slice)
                                                  : with_card(catalog, lines[smallest.card], smallest.card);
  const Bytes least = smallest.nominal;
  const auto is_smaller_card = [&](const std::string& line) {
    const std::optional<double> total = smi_number(line, 1);
    return total && static_cast<Bytes>(*total) * MiB < least;
  };
  const auto is_smaller_slice = [&](const MigDevice& slice) { return slice.name.nominal < least; };
  machine.cards_differ = largest.nominal > least;
  machine.larger_by_number = !by_slice_id && (std::ranges::any_of(lines, is_smaller_card) ||
                                              std::ranges::any_of(partitions.devices, is_smaller_slice));
  machine.node.name = ThisMachine::name;
  machine.node.gpu = "auto";
  machine.node.gpus = static_cast<int>(std::min<std::size_t>(visible.count, limits::cards_per_process));
  machine.node.host_memory = host_memory_limit(environment);
  return machine;
}

}  // namespace memplan
