#include "input/catalog/this_machine.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): not every libc declares it

namespace memplan {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::seconds smi_time_limit(10);  // without persistence mode, it first starts each card
constexpr std::size_t smi_output_limit = std::size_t{64} << 10;

[[noreturn]] void cannot_probe(const std::string& why) {
  throw InputError(why + "; name the card instead (see `memplan list gpus`)");
}

// A child process whose output is read. It is killed if it still runs when this ends.
class Child {
 public:
  explicit Child(std::vector<std::string> words) {
    std::vector<char*> arguments(words.size() + 1);
    std::transform(words.begin(), words.end(), arguments.begin(), [](std::string& word) { return word.data(); });
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0) cannot_probe("no pipe can be opened to " + words[0]);
    for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    const int error = posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    output_ = ends[0];
    if (error == 0) return;
    close(output_);
    cannot_probe(fmt::format("{} cannot be run: {}", words[0], std::generic_category().message(error)));
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    close(output_);
    if (ended_) return;
    kill(id_, SIGKILL);
    wait_until(Clock::now() + std::chrono::seconds(1));  // one that hangs in the driver cannot be killed
  }

  std::string read_until(Clock::time_point deadline) const {
    std::string text;
    std::array<char, 4096> block{};
    while (text.size() < smi_output_limit) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
      if (left <= 0) break;
      pollfd watched{output_, POLLIN, 0};
      if (poll(&watched, 1, static_cast<int>(left)) <= 0) continue;
      const ssize_t count = read(output_, block.data(), block.size());
      if (count <= 0) break;
      text.append(block.data(), static_cast<std::size_t>(count));
    }
    return text;
  }

  // Whether it succeeded; nothing if it still runs.
  std::optional<bool> wait_until(Clock::time_point deadline) {
    int status = 0;
    while (waitpid(id_, &status, WNOHANG) == 0) {
      if (Clock::now() >= deadline) return std::nullopt;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    ended_ = true;
    return status == 0;
  }

 private:
  pid_t id_ = 0;
  int output_ = -1;
  bool ended_ = false;
};

// One line for each card.
std::vector<std::string> ask_smi(const std::string& fields) {
  const Clock::time_point deadline = Clock::now() + smi_time_limit;
  Child smi({"nvidia-smi", "--query-gpu=" + fields, "--format=csv,noheader,nounits"});
  const std::string output = smi.read_until(deadline);
  if (output.size() >= smi_output_limit) cannot_probe("nvidia-smi prints too much");
  const std::optional<bool> succeeded = smi.wait_until(deadline);
  if (!succeeded) cannot_probe(fmt::format("nvidia-smi did not answer within {} s", smi_time_limit.count()));
  if (!*succeeded) cannot_probe("nvidia-smi failed, and said " + quote(trim(output)));
  return split(output, "\n");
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
std::optional<double> smi_detail(const std::string& field, std::size_t index) {
  try {
    const std::vector<std::string> lines = ask_smi(field);
    return index < lines.size() ? smi_number(lines[index], 0) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

struct VisibleCards {
  std::vector<std::size_t> candidates;
  std::size_t count = 0;
};

VisibleCards visible_cards(std::size_t present, std::vector<std::string> ids) {
  const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe): memplan sets none
  const bool all = ids.empty() && variable == nullptr;
  if (ids.empty() && !all) ids = split(variable, ",");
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
  const std::optional<double> generation = smi_detail("compute_cap", index);
  const std::optional<double> reserved = smi_detail("memory.reserved", index);
  CardProfile card;
  card.card.name = name;
  if (generation) card.card.compute_capability = static_cast<int>(std::lround(std::min(*generation, 99.0) * 10));
  card.memory = std::max<Bytes>(total - static_cast<Bytes>(reserved.value_or(0)) * MiB, 1);
  card.source = "nvidia-smi";
  return {.card = card, .lacks_details = !generation || !reserved};
}

std::string text_if_readable(const std::filesystem::path& path) {
  try {
    return read_text(path);
  } catch (const InputError&) {
    return "";
  }
}

// The tightest limit of this process's cgroup and those above it, in either version's layout.
Bytes host_memory_limit() {
  auto least = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  for (const std::string& line : split(text_if_readable("/proc/self/cgroup"), "\n")) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    const std::filesystem::path root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    std::filesystem::path group =
        std::filesystem::path(line.substr(std::min(line.find('/'), line.size()))).relative_path();
    for (bool at_root = false; !at_root; group = group.parent_path()) {
      at_root = group.empty();
      const std::string limit = text_if_readable(root / group / (unified ? "memory.max" : "memory.limit_in_bytes"));
      least = std::min(least, parse_number(trim(limit)).value_or(least));
    }
  }
  return static_cast<Bytes>(least);
}

}  // namespace

ThisMachine probe_this_machine(const Catalog& catalog, const std::vector<std::string>& ids) {
  const std::vector<std::string> lines = ask_smi("name,memory.total");
  if (lines.empty()) cannot_probe("nvidia-smi lists no card");
  const VisibleCards visible = visible_cards(lines.size(), ids);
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
  machine.node.host_memory = host_memory_limit();
  return machine;
}

}  // namespace memplan
