// memplan_events: reads a request as JSON on standard input, and prints the walk's events as CSV, under the names of
// PyTorch's memory trace. With --host it prints the host's tensors instead of the first card's, and with --ops
// the ops that ran.
#include <fmt/core.h>

#include <array>
#include <exception>
#include <iostream>
#include <iterator>
#include <string>
#include <string_view>

#include "base/json.h"
#include "estimate/run.h"
#include "memory/host_ledger.h"
#include "memory/replay.h"
#include "resolve/resolve.h"
#include "torch/autograd.h"

namespace memplan {
namespace {

template <class Sizes>
std::string shape_text(const Sizes& sizes) {
  std::string text;
  for (const std::int64_t size : sizes) text += fmt::format("{}{}", text.empty() ? "" : "x", size);
  return text;
}

// The name, shape, dtype and category columns.
std::string tensor_columns(const Recording& recording, AllocationId id) {
  const TensorInfo tensor = describe(recording, id);

  return fmt::format("\"{}\",{},{},{}", tensor.name, shape_text(tensor.shape), name_of(tensor.dtype),
                     name_of(tensor.category));
}

void print_card(const Recording& recording, const AllocatorOptions& options) {
  fmt::print("phase,action,bytes,stream,name,shape,dtype,category,address,allocated,reserved\n");
  std::size_t next = 0;
  Bytes allocated = 0;
  Bytes reserved = 0;
  // A phase in which the card does nothing still gets its row.
  const auto print_phases_until = [&](std::size_t end) {
    for (; next < end; ++next) {
      const Event event = recording.events[next];
      if (event.kind != EventKind::phase) continue;
      fmt::print("{},phase,0,0,,,,,0,{},{}\n", phase_names[event.operand], allocated, reserved);
    }
  };
  trace_card(recording, 0, options, [&](const TraceEntry& entry) {
    print_phases_until(entry.event);
    allocated = entry.allocated;
    reserved = entry.reserved;
    fmt::print("{},{},{},{},{},{:x},{},{}\n", name_of(entry.phase), name_of(entry.action), entry.bytes, entry.stream,
               entry.allocation ? tensor_columns(recording, *entry.allocation) : ",,,", entry.address, allocated,
               reserved);
  });
  print_phases_until(recording.events.size());
}

void print_host(const Recording& recording) {
  constexpr std::array<std::string_view, 6> places = {"host", "pinned", "managed", "untouched", "mapped", "meta"};
  constexpr std::array<std::string_view, 4> actions = {"alloc", "free", "free_later", "release"};
  fmt::print("phase,action,bytes,place,name,shape,dtype,category,held\n");
  HostLedger ledger(recording, {});
  for (const Event event : recording.events) {
    ledger.apply(event);
    if (!CardReplay::names_allocation(event)) continue;
    const Allocation& allocation = recording.allocations[event.operand];
    if (is_card(allocation.place)) continue;
    fmt::print("{},{},{},{},{},{}\n", name_of(ledger.phase()), actions[static_cast<int>(event.kind)], allocation.bytes,
               places[-1 - static_cast<int>(allocation.place)], tensor_columns(recording, event.operand),
               ledger.bytes());
  }
}

class OpPrinter : public OpWatcher {
 public:
  OpPrinter() { fmt::print("phase,pass,scope,op,shapes\n"); }

  void forward(OpKind kind, std::span<const Tensor> inputs) override {
    std::string shapes;
    for (const Tensor& input : inputs) {
      if (input) shapes += (shapes.empty() ? "" : " ") + shape_text(input.shape());
    }
    print(inputs[0].process(), "forward", kind, shapes);
  }
  void backward(OpKind kind, const Backward& pass) override {
    print(pass.process(), "backward", kind, shape_text(pass.output_shape(0)));
  }

 private:
  static void print(const Process& process, std::string_view pass, OpKind kind, const std::string& shapes) {
    fmt::print("{},{},{},{},{}\n", name_of(process.phase()), pass, process.path_of(process.label.scope), kind.name,
               shapes);
  }
};

void dump_events(std::string_view flag) {
  const std::string text(std::istreambuf_iterator<char>(std::cin), {});
  Request request;
  request.add_settings(parse_json(text, "standard input"), "standard input");
  const Job job = resolve(request, Catalog(CatalogOptions::from_environment(request.environment()))).job;
  if (flag == "--ops") {
    OpPrinter printer;
    walk_run(job, job.rank.value_or(0), {.repeated_steps = RepeatedSteps::walked, .watcher = &printer});
    return;
  }
  const Walk walk = walk_run(job, job.rank.value_or(0));
  if (flag == "--host") {
    print_host(walk.recording);
  } else {
    print_card(walk.recording, job.allocator);
  }
}

}  // namespace
}  // namespace memplan

int main(int argc, char** argv) {
  const std::string_view flag = argc == 2 ? argv[1] : "";
  if (argc > 1 && flag != "--host" && flag != "--ops") {
    std::cerr << "usage: memplan_events [--host | --ops] < request.json\n";
    return 2;
  }
  try {
    memplan::dump_events(flag);
  } catch (const std::exception& error) {
    std::cerr << "memplan_events: " << error.what() << '\n';
    return 2;
  }
  return 0;
}
