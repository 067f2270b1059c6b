// Properties of the walk, on seeded random jobs.
#include <catch2/catch.hpp>

#include <algorithm>
#include <random>
#include <stdexcept>

#include "advice/estimate.h"
#include "base/work.h"
#include "estimate/folded.h"
#include "memory/replay.h"
#include "settings_support.h"
#include "torch/ops.h"
#include "torch/process.h"

using namespace memplan;
using namespace memplan::testing;

namespace {

std::string random_keys(unsigned seed) {
  std::mt19937 dice(seed);
  const auto either = [&](std::initializer_list<const char*> options) {
    return std::string(options.begin()[dice() % options.size()]);
  };
  std::string keys = "model: {model_type: " + either({"llama", "qwen2", "qwen3"});
  keys += ", dtype: bfloat16, vocab_size: 32000, hidden_size: 4096, intermediate_size: 12288, num_attention_heads: 32";
  keys += ", num_key_value_heads: 8, num_hidden_layers: 6, tie_word_embeddings: " + either({"true", "false"}) + "}";
  keys += ", bf16: true, trainer: " + either({"transformers", "sft", "dpo"});
  keys += ", gpu: " + either({"H200", "A40"});
  keys += ", max_length: " + either({"256", "1024"});
  keys += ", per_device_train_batch_size: " + either({"1", "2"});
  keys += ", gradient_accumulation_steps: " + either({"1", "2", "5"});
  keys += ", gradient_checkpointing: " + either({"true", "false"});
  keys += ", attn_implementation: " + either({"sdpa", "eager", "flash_attention_2"});
  keys += ", optim: " + either({"adamw_torch", "adamw_torch_fused"});
  keys += either({"", ", use_peft: true, lora_target_modules: all-linear",
                  ", use_peft: true, load_in_4bit: true, bnb_4bit_quant_storage: bfloat16"});
  if (dice() % 4 == 0) return keys + either({"", ", distributed_type: MULTI_GPU, num_processes: 2"});
  keys += ", distributed_type: FSDP, num_processes: 4, fsdp_config: {fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP";
  keys += ", fsdp_cpu_ram_efficient_loading: true, fsdp_version: " + either({"1", "2"});
  return keys + ", fsdp_offload_params: " + either({"true", "false"}) + "}";
}

Job random_job() {
  const std::string keys = random_keys(static_cast<unsigned>(GENERATE(range(0, 40))));
  UNSCOPED_INFO(keys);
  return resolved(keys).job;
}

// Each event's kind, with the size, place and stream of its tensor.
std::vector<std::array<std::int64_t, 4>> effects_of(const Recording& recording) {
  std::vector<std::array<std::int64_t, 4>> effects;
  for (const Event event : recording.events) {
    const bool named = CardReplay::names_allocation(event);
    const Allocation tensor = named ? recording.allocations[event.operand] : Allocation{event.operand};
    effects.push_back({static_cast<int>(event.kind), tensor.bytes, static_cast<int>(tensor.place), tensor.stream});
  }
  return effects;
}

}  // namespace

TEST_CASE("Every tensor is made once and freed at most once, and steps two and three end level") {
  Job job = random_job();
  job.saving.reset();
  const Recording recording = walk_run(job, 0, {.repeated_steps = RepeatedSteps::walked}).recording;
  enum State : std::uint8_t { unmade, alive, held_back, freed };
  std::vector<State> states(recording.allocations.size(), unmade);
  int misuses = 0;
  Bytes live = 0;
  Phase phase = Phase::load;
  std::vector<Bytes> step_ends;
  for (const Event event : recording.events) {
    if (event.kind == EventKind::phase) {
      if (std::exchange(phase, static_cast<Phase>(event.operand)) == Phase::optimizer) step_ends.push_back(live);
    }
    if (!CardReplay::names_allocation(event)) continue;
    const auto move = [&](State from, State to, int sign) {
      misuses += std::exchange(states[event.operand], to) != from ? 1 : 0;
      live += sign * recording.allocations[event.operand].bytes;
    };
    if (event.kind == EventKind::allocate) move(unmade, alive, 1);
    if (event.kind == EventKind::free) move(alive, freed, -1);
    if (event.kind == EventKind::free_later) move(alive, held_back, -1);
    if (event.kind == EventKind::release) move(held_back, freed, 0);
  }
  CHECK(misuses == 0);
  CHECK(std::ranges::count(states, unmade) + std::ranges::count(states, held_back) == 0);
  REQUIRE(step_ends.size() == 2);
  CHECK(live == step_ends[1]);
}

TEST_CASE("Copied steps are the steps that would have been walked") {
  Job job = random_job();
  if (GENERATE(false, true)) job.saving.reset();
  const Walk first = walk_run(job, 0);
  const int last = job.parallelism.processes() - 1;
  const bool same = effects_of(walk_run(job, last, {.other_rank = &first}).recording) ==
                    effects_of(walk_run(job, last, {.repeated_steps = RepeatedSteps::walked}).recording);
  CHECK(same);
}

TEST_CASE("An op on None, or on an axis that is not there, is an error and no crash") {
  Process process(runtime_of(resolved(random_keys(0)).job), 0, 0);
  const Tensor scalar = empty(process, {}, DType::float32, Place::card0, "x");
  CHECK_THROWS_AS(scalar.grad().shape(), std::logic_error);
  CHECK_THROWS_AS(alias(scalar.grad(), {1}), std::logic_error);
  CHECK_THROWS_AS(add(scalar, Tensor()), std::logic_error);
  CHECK_THROWS_AS(transpose(scalar, 0, 1), std::logic_error);
  CHECK(reshape(empty_beside(scalar, {0, 8}, DType::float32, "x"), {0, -1}).numel() == 0);
}

TEST_CASE("A walk can be given up at any stint") {
  const ResolvedJob job = resolved(random_keys(static_cast<unsigned>(GENERATE(range(0, 4)))));
  const auto work = [&] { estimate(job, {.long_run = Replaying::never}); };
  constexpr std::int64_t plenty = 1'000'000;
  std::int64_t left = plenty;
  REQUIRE(finishes_within(left, work));
  const std::int64_t needed = plenty - left;
  REQUIRE(needed > 10);
  for (std::int64_t given = 0; given < needed; given += needed / 10) {
    left = given;
    CHECK_FALSE(finishes_within(left, work));
  }
}

TEST_CASE("The folded peak agrees with the whole walk") {
  ResolvedJob resolved_job{random_job()};
  resolved_job.job.architecture.layers = 12;
  resolved_job.job.architecture.sliding_layers.resize(12);
  const auto folded = static_cast<double>(folded_peak_allocated(resolved_job.job));
  const Estimate whole = estimate(resolved_job);
  Bytes peak = 0;
  for (const RankUsage& rank : whole.ranks) peak = std::max(peak, rank.cards[0].peak_allocated);
  CHECK(folded == Approx(static_cast<double>(peak)).epsilon(0.0025));
}
