// The time and memory of an estimate, through the C API. docs/performance.md says how to read them.
#include <benchmark/benchmark.h>
#include <fmt/format.h>
#include <sys/resource.h>

#include <string>

#include "memplan/memplan.h"

namespace {

struct Shape {
  int layers = 32;
  int tokens = 2048;
  int ranks = 8;
};

constexpr const char* qlora =
    R"("use_peft": true, "lora_r": 16, "lora_target_modules": "all-linear", "load_in_4bit": true,
       "bnb_4bit_use_double_quant": true, "bnb_4bit_compute_dtype": "bfloat16", "bnb_4bit_quant_storage": "bfloat16",)";

// Llama-3-8B, unless `shape` gives it other layers.
std::string request(int fsdp_version, const char* method, const Shape& shape = {}) {
  return fmt::format(
      R"({{"model": {{"model_type": "llama", "dtype": "bfloat16", "vocab_size": 128256, "hidden_size": 4096,
                      "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
                      "num_hidden_layers": {}}},
           {} "max_length": {}, "per_device_train_batch_size": 1, "bf16": true, "gradient_checkpointing": true,
           "gpu": "H200", "save_strategy": "no", "distributed_type": "FSDP", "num_processes": {}, "num_machines": {},
           "fsdp_config": {{"fsdp_version": {}, "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
                            "fsdp_cpu_ram_efficient_loading": true}}}})",
      shape.layers, method, shape.tokens, shape.ranks, shape.ranks / 8, fsdp_version);
}

void estimate(benchmark::State& state, const std::string& request_json) {
  memplan_context* context = nullptr;
  memplan_context_new(nullptr, &context, nullptr);
  for ([[maybe_unused]] auto iteration : state) {
    memplan_result* result = nullptr;
    memplan_error* error = nullptr;
    if (memplan_estimate_json(context, request_json.c_str(), &result, &error) != MEMPLAN_OK) {
      state.SkipWithError(memplan_error_message(error));
      memplan_error_free(error);
      break;
    }
    memplan_result_free(result);
  }
  memplan_context_free(context);
  // The whole process's, and so this benchmark's own only when it is run alone.
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  state.counters["peak_MB"] = static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
}

void peak_allocated(benchmark::State& state, const std::string& request_json) {
  memplan_context* context = nullptr;
  memplan_context_new(nullptr, &context, nullptr);
  for ([[maybe_unused]] auto iteration : state) {
    memplan_request* job = nullptr;
    memplan_request_new(&job, nullptr);
    memplan_request_add_json(job, request_json.c_str(), nullptr, nullptr);
    int64_t bytes = 0;
    const memplan_status status = memplan_peak_allocated(context, job, &bytes, nullptr);
    memplan_request_free(job);
    if (status != MEMPLAN_OK) {
      state.SkipWithError(memplan_status_name(status));
      break;
    }
  }
  memplan_context_free(context);
}

BENCHMARK_CAPTURE(peak_allocated, full_fsdp2, request(2, ""))->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(estimate, qlora_fsdp1, request(1, qlora))->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(estimate, qlora_fsdp2, request(2, qlora))->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(estimate, full_fsdp2, request(2, ""))->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(estimate, ten_times_the_tokens, request(2, "", {.tokens = 20480}))->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(estimate, ranks_4096, request(2, "", {.ranks = 4096}))->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(estimate, ten_times_the_layers, request(2, "", {.layers = 320}))->Unit(benchmark::kMillisecond);

}  // namespace

BENCHMARK_MAIN();
