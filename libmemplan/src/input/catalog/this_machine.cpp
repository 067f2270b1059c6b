#include "input/catalog/this_machine.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <istream>
#include <system_error>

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

// One line for each card.
std::vector<std::string> ask_smi(const Environment& environment, const std::string& fields) {
  using End = ProgramRun::End;
  ProgramRun smi;
  try {
    smi = environment.run({"nvidia-smi", "--query-gpu=" + fields, "--format=csv,noheader,nounits"}, smi_time_limit,
                          smi_output_limit);
  } catch (const std::system_error& error) {
    cannot_probe("nvidia-smi cannot be run: " + error.code().message());
  }
  if (smi.end == End::printed_too_much) cannot_probe("nvidia-smi prints too much");
  if (smi.end == End::timed_out)
    cannot_probe(fmt::format("nvidia-smi did not answer within {} s", smi_time_limit.count()));
  if (smi.end == End::failed) cannot_probe("nvidia-smi failed, and said " + quote(trim(smi.output)));
  return split(smi.output, "\n");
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

struct VisibleCards {
  std::vector<std::size_t> candidates;
  std::size_t count = 0;
};

VisibleCards visible_cards(const Environment& environment, std::size_t present, std::vector<std::string> ids) {
  const std::optional<std::string> variable = environment.variable("CUDA_VISIBLE_DEVICES");
  const bool all = ids.empty() && !variable;
  if (ids.empty() && !all) ids = split(*variable, ",");
  if (!ids.empty() && ids[0].starts_with("MIG-"))
    cannot_probe("the size of a MIG instance is not read: give gpu_memory");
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
  const std::string name(trim(std::string_view(line).substr(0, line.find(','))));
  const Bytes total = smi_total(line);
  if (same_ignoring_case(name, "auto")) cannot_probe("nvidia-smi's answer is not understood: " + quote(line));
  try {
    CardProfile known = catalog.card(name);
    if (known.memory <= total) return {known};
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): it is then asked about
  }
  const std::optional<double> generation = smi_detail(catalog.environment(), "compute_cap", index);
  const std::optional<double> reserved = smi_detail(catalog.environment(), "memory.reserved", index);
  CardProfile card;
  card.card.name = name;
  if (generation) card.card.compute_capability = static_cast<int>(std::lround(std::min(*generation, 99.0) * 10));
  card.memory = std::max<Bytes>(total - static_cast<Bytes>(reserved.value_or(0)) * MiB, 1);
  card.source = "nvidia-smi";
  return {.card = card, .lacks_details = !generation || !reserved};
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
  const VisibleCards visible = visible_cards(environment, lines.size(), ids);
  if (visible.count == 0) cannot_probe("CUDA_VISIBLE_DEVICES leaves no card");
  const std::size_t smallest =
      *std::min_element(visible.candidates.begin(), visible.candidates.end(),
                        [&](auto a, auto b) { return smi_total(lines[a]) < smi_total(lines[b]); });
  ThisMachine machine = with_card(catalog, lines[smallest], smallest);
  const double least = smi_number(lines[smallest], 1).value_or(0);
  machine.cards_differ =
      std::ranges::any_of(visible.candidates, [&](auto each) { return smi_number(lines[each], 1) > least; });
  machine.larger_by_number =
      std::ranges::any_of(lines, [&](const auto& line) { return smi_number(line, 1).value_or(least) < least; });
  machine.node.name = ThisMachine::name;
  machine.node.gpu = "auto";
  machine.node.gpus = static_cast<int>(std::min<std::size_t>(visible.count, limits::cards_per_process));
  machine.node.host_memory = host_memory_limit(environment);
  return machine;
}

}  // namespace memplan
