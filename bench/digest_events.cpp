// memplan_digests: for each line of standard input, prints a digest of all that the job's ranks record, or "refused".
// A line is JSON: an object of settings, or the name of a file.
#include <fmt/core.h>

#include <cstdint>
#include <iostream>
#include <string>
#include <string_view>

#include "base/errors.h"
#include "base/json.h"
#include "estimate/run.h"
#include "resolve/resolve.h"

namespace memplan {
namespace {

// FNV-1a, since std::hash may differ between standard libraries.
class Digest {
 public:
  template <class Number>
  void add_number(Number number) {
    state_ = (state_ ^ static_cast<std::uint64_t>(number)) * 0x100000001B3U;
  }
  void add_text(std::string_view text) {
    add_number(text.size());
    for (const char letter : text) add_number(static_cast<unsigned char>(letter));
  }
  std::uint64_t value() const { return state_; }

 private:
  std::uint64_t state_ = 0xCBF29CE484222325U;
};

void add_allocation(Digest& digest, const Recording& recording, AllocationId id) {
  const Allocation& allocation = recording.allocations[id];
  digest.add_number(allocation.bytes);
  digest.add_text(recording.scopes[recording.allocations.scope_of(id)]);
  digest.add_text(allocation.what);
  for (const std::int64_t size : allocation.shape) digest.add_number(size);
  digest.add_text(name_of(allocation.dtype));
  digest.add_text(name_of(allocation.category));
  digest.add_number(allocation.place);
  digest.add_number(allocation.stream);
}

std::uint64_t digest_of(const Job& job) {
  Digest digest;
  for (const auto& [kind, walk] : walk_ranks(job)) {
    for (const int number : {kind.rank, kind.count, kind.on_first_node}) digest.add_number(number);
    for (AllocationId id = 0; id < walk.recording.allocations.size(); ++id) add_allocation(digest, walk.recording, id);
    for (const Event event : walk.recording.events) {
      digest.add_number(event.kind);
      digest.add_number(event.operand);
    }
    for (const Fault& fault : walk.faults) digest.add_number(fault.event);
  }
  return digest.value();
}

std::string answer(const std::string& line, const Catalog& catalog) {
  try {
    const Value given = parse_json(line, "request");
    Request request;
    if (const auto* file = given.get<std::string>()) {
      request.add_file(*file);
    } else {
      request.add_settings(given, "request");
    }
    return fmt::format("{:016x}", digest_of(resolve(request, catalog).job));
  } catch (const InputError&) {
    return "refused";
  }
}

}  // namespace
}  // namespace memplan

int main() {
  const memplan::Catalog catalog;
  for (std::string line; std::getline(std::cin, line);) fmt::print("{}\n", memplan::answer(line, catalog));
}
