#include <algorithm>
#include <catch2/catch.hpp>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "base/errors.h"
#include "memory/caching_allocator.h"
#include "memory/pinned_allocator.h"

namespace memplan {
namespace {

CachingAllocator allocator_with(const char* options, Limit limit = {}) {
  return CachingAllocator(parse_allocator_options(options), limit);
}

struct TraceRow {
  std::string action;
  Address address = 0;
  Bytes bytes = 0;
  Stream stream = 0;
};

std::vector<TraceRow> read_trace(const std::filesystem::path& path) {
  const std::string command = "gzip -dc " + path.string() + " | tail -n +2 | cut -d, -f2-5 | tr , ' '";
  // NOLINTNEXTLINE(bugprone-command-processor): the paths are the repository's own
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "r"), pclose);
  std::vector<TraceRow> rows;
  std::array<char, 128> line{};
  while (std::fgets(line.data(), line.size(), pipe.get()) != nullptr) {
    const std::string text = line.data();
    const std::size_t space = text.find(' ');
    char* rest = line.data() + space;
    rows.push_back({text.substr(0, space), std::strtoll(rest, &rest, 16), std::strtoll(rest, &rest, 10),
                    static_cast<Stream>(std::strtol(rest, &rest, 10))});
  }
  return rows;
}

// Replays a recorded trace, and returns how many of its rows came out the same. Expandable ranges start wherever the
// driver puts them, so there an address counts from the start of its pool's first allocation.
std::size_t rows_reproduced(const std::vector<TraceRow>& rows, bool expandable) {
  CachingAllocator allocator({.expandable_segments = expandable});
  std::map<Address, BlockId> blocks;
  std::map<std::pair<Stream, bool>, Address> offsets;
  Bytes reserved = 0;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const TraceRow& row = rows[index];
    if (row.action == "segment_alloc" || row.action == "segment_map") {
      allocator.place_next_segment(row.address);
      reserved += row.bytes;
    } else if (row.action == "alloc") {
      const BlockId block = blocks[row.address] = allocator.allocate(row.bytes, row.stream);
      const Address offset = row.address - allocator.address(block);
      const Address expected =
          expandable ? offsets.try_emplace({row.stream, row.bytes > MiB}, offset).first->second : 0;
      if (offset != expected || allocator.reserved() != reserved) return index;
    } else if (row.action == "free_requested") {
      allocator.free_later(blocks.at(row.address));
    } else if (row.action == "free_completed") {
      allocator.release(blocks.at(row.address));
    } else {
      return index;
    }
  }
  allocator.check_invariants();
  return rows.size();
}

TEST_CASE("the allocator reproduces every address and segment of the recorded traces") {
  int traces = 0;
  for (const auto& file : std::filesystem::directory_iterator("tests/data/traces")) {
    INFO(file.path());
    const std::vector<TraceRow> rows = read_trace(file.path());
    REQUIRE(rows.size() > 1000);
    CHECK(rows_reproduced(rows, file.path().string().find("expandable") != std::string::npos) == rows.size());
    ++traces;
  }
  CHECK(traces >= 25);
}

TEST_CASE("a request picks its segment, and keeps a remainder too small to split") {
  const auto [bytes, allocated, reserved] = GENERATE(table<Bytes, Bytes, Bytes>({
      {1, 512, 2 * MiB},
      {MiB, MiB, 2 * MiB},
      {MiB + 1, MiB + 512, 20 * MiB},
      {10 * MiB, 10 * MiB, 10 * MiB},
      {21 * MiB / 2, 21 * MiB / 2, 12 * MiB},
      {11 * MiB, 12 * MiB, 12 * MiB},
  }));
  CachingAllocator allocator;
  allocator.allocate(bytes, 0);
  CHECK(allocator.allocated() == allocated);
  CHECK(allocator.reserved() == reserved);
  CHECK(allocator.tried_to_allocate(bytes) == reserved);
}

TEST_CASE("a cached block serves only its own stream") {
  CachingAllocator allocator;
  allocator.free(allocator.allocate(30 * MiB, 0));
  allocator.allocate(30 * MiB, 1);
  allocator.allocate(30 * MiB, 0);
  CHECK(allocator.reserved() == 60 * MiB);
}

TEST_CASE("a block that other streams used waits for its release") {
  CachingAllocator allocator;
  const BlockId first = allocator.allocate(30 * MiB, 0, 1);
  allocator.free_later(first);
  CHECK(allocator.allocated() == 0);
  allocator.allocate(30 * MiB, 0, 2);
  CHECK(allocator.reserved() == 60 * MiB);

  SECTION("and is then reused") {
    allocator.release(first, 1);
    allocator.allocate(30 * MiB, 0, 3);
    CHECK(allocator.reserved() == 60 * MiB);
  }
  SECTION("unless the cache is emptied, after which the release does nothing") {
    allocator.empty_cache();
    CHECK(allocator.reserved() == 30 * MiB);
    REQUIRE(allocator.allocate(30 * MiB, 0, 3) == first);
    allocator.free_later(first);
    allocator.release(first, 1);
    allocator.allocate(30 * MiB, 0, 4);
    CHECK(allocator.reserved() == 90 * MiB);
  }
}

TEST_CASE("under a limit, wholly free segments go back and one live block holds its own") {
  CachingAllocator allocator({}, {100 * MiB});
  allocator.free(allocator.allocate(60 * MiB, 1));
  allocator.free(allocator.allocate(80 * MiB, 0));
  CHECK(allocator.reserved() == 80 * MiB);
  allocator.allocate(2 * MiB, 0);
  CHECK(allocator.allocate(80 * MiB, 0) == no_block);
}

TEST_CASE("expandable segments map what is missing, and give back whole pages") {
  const bool is_fraction = GENERATE(false, true);
  CachingAllocator allocator = allocator_with("expandable_segments:True", {110 * MiB, is_fraction});
  const BlockId first = allocator.allocate(70 * MiB, 0);
  CHECK(allocator.reserved() == 80 * MiB);
  allocator.allocate(5 * MiB, 0);
  allocator.free(first);
  allocator.empty_cache();
  CHECK(allocator.reserved() == 20 * MiB);
  allocator.allocate(65 * MiB, 0);  // the hole, and the ragged end after it
  CHECK(allocator.reserved() == 80 * MiB);
  allocator.allocate(22 * MiB, 0);
  CHECK(allocator.reserved() == 100 * MiB);
  allocator.set_limit(120 * MiB, false);
  // One page is missing, but a memory fraction is tested against the whole request.
  CHECK((allocator.allocate(22 * MiB, 0) == no_block) == is_fraction);
}

TEST_CASE("max_split_size_mb keeps large blocks whole, and gives them back first") {
  CachingAllocator allocator = allocator_with("max_split_size_mb:64", {300 * MiB});
  allocator.free(allocator.allocate(100 * MiB, 0));
  const BlockId near = allocator.allocate(90 * MiB, 0);
  CHECK(allocator.size(near) == 100 * MiB);
  allocator.free(near);
  allocator.free(allocator.allocate(30 * MiB, 0));
  allocator.free(allocator.allocate(70 * MiB, 0));
  CHECK(allocator.reserved() == 200 * MiB);
  allocator.allocate(160 * MiB, 0);
  CHECK(allocator.reserved() == 190 * MiB);
}

TEST_CASE("roundup_power2_divisions rounds to a share of the power of two below") {
  const auto [options, bytes, size] = GENERATE(table<const char*, Bytes, Bytes>({
      {"roundup_power2_divisions:4", 1200, 1536},
      {"roundup_power2_divisions:4", 4200, 5120},
      {"roundup_power2_divisions:4", 66 * MiB, 80 * MiB},
      {"roundup_power2_divisions:4", 64 * MiB, 64 * MiB},
      {"roundup_power2_divisions:[64:2,128:1,>:8]", 34 * MiB, 48 * MiB},
      {"roundup_power2_divisions:[64:2,128:1,>:8]", 130 * MiB, 130 * MiB},
      {"roundup_power2_divisions:[64:2,128:1,>:8]", 258 * MiB, 288 * MiB},
  }));
  CachingAllocator allocator = allocator_with(options);
  CHECK(allocator.size(allocator.allocate(bytes, 0)) == size);
}

TEST_CASE("garbage collection gives back the older segments, and only under a memory fraction") {
  const bool is_fraction = GENERATE(false, true);
  CachingAllocator allocator = allocator_with("garbage_collection_threshold:0.1", {1000 * MiB, is_fraction});
  allocator.free(allocator.allocate(50 * MiB, 0));
  allocator.free(allocator.allocate(60 * MiB, 0));
  allocator.allocate(70 * MiB, 0);
  CHECK(allocator.reserved() == (is_fraction ? 130 : 180) * MiB);
}

TEST_CASE("allocator options are read as PyTorch reads them") {
  CHECK(parse_allocator_options("") == AllocatorOptions{});
  CHECK(parse_allocator_options("backend:native,pinned_num_register_threads:8,") == AllocatorOptions{});
  CHECK(parse_allocator_options(" max_split_size_mb : 12, large_segment_size_mb:12, expandable_segments:True") ==
        AllocatorOptions{true, 12 * MiB, 12 * MiB, 12 * MiB});
  for (const char* bad : {"expandable_segments", "expandable_segments:true", "expandable_segments=True", "size:1",
                          "max_split_size_mb:19", "max_split_size_mb:-1", "max_split_size_mb:99999999999999999999",
                          "garbage_collection_threshold:1", "roundup_power2_divisions:3",
                          "roundup_power2_divisions:[3:2]", "roundup_power2_divisions:[4:2", "backend:other", ","}) {
    INFO(bad);
    CHECK_THROWS_AS(parse_allocator_options(bad), InputError);
  }
  for (const char* refused : {"backend:cudaMallocAsync", "per_process_memory_fraction:0.5",
                              "pinned_reserve_segment_size_mb:64", "pinned_max_cached_size_mb:64"}) {
    INFO(refused);
    CHECK_THROWS_AS(parse_allocator_options(refused), Unsupported);
  }
}

TEST_CASE("random requests keep the allocator's invariants, and leave nothing behind") {
  const char* options = GENERATE("", "expandable_segments:True", "max_split_size_mb:21", "roundup_power2_divisions:8",
                                 "garbage_collection_threshold:0.5", "expandable_segments:True,max_split_size_mb:32");
  CachingAllocator allocator = allocator_with(options, {700 * MiB, GENERATE(false, true)});
  std::mt19937_64 random(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::vector<BlockId> alive;
  int failures = 0;
  for (int step = 0; step < 1500; ++step) {
    if (alive.size() <= random() % 60) {
      const auto bytes = static_cast<Bytes>(1 + random() % (std::uint64_t{1} << (18 + random() % 11)));
      const BlockId block = allocator.allocate(bytes, random() % 2);
      failures += block == no_block ? 1 : 0;
      if (block != no_block) alive.push_back(block);
    } else {
      std::swap(alive[random() % alive.size()], alive.back());
      (allocator.*(random() % 8 == 0 ? &CachingAllocator::free_later : &CachingAllocator::free))(alive.back());
      alive.pop_back();
    }
    if (step % 10 == 0) allocator.check_invariants();
  }
  CHECK(failures > 0);
  for (const BlockId block : alive) allocator.free(block);
  allocator.empty_cache();
  allocator.check_invariants();
  CHECK(allocator.reserved() == 0);
}

TEST_CASE("of many holes of one size, the lowest is taken first, in whatever order they came") {
  CachingAllocator allocator;
  std::vector<BlockId> holes;
  for (int i = 0; i < 600; ++i) {
    holes.push_back(allocator.allocate(64 * KiB, 0));
    allocator.allocate(64 * KiB, 0);
  }
  allocator.allocate(MiB, 0);  // the rest of the last segment
  std::vector<Address> addresses;
  std::ranges::shuffle(holes, std::mt19937(GENERATE(1U, 2U)));
  for (const BlockId hole : holes) {
    addresses.push_back(allocator.address(hole));
    allocator.free(hole);
  }
  allocator.check_invariants();
  std::ranges::sort(addresses);
  CHECK(std::ranges::all_of(
      addresses, [&](Address lowest) { return allocator.address(allocator.allocate(64 * KiB, 0)) == lowest; }));
  allocator.check_invariants();
}

TEST_CASE("pinned memory is held in powers of two, each for its own size") {
  PinnedAllocator pinned;
  pinned.allocate(GiB + 1);
  pinned.free(GiB + 1);
  pinned.allocate(2 * GiB);
  CHECK(pinned.held() == 2 * GiB);
  pinned.free(2 * GiB);
  pinned.allocate(GiB);
  CHECK(pinned.held() == 3 * GiB);
}

}  // namespace
}  // namespace memplan
