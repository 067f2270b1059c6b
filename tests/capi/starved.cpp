// Runs out of memory at one allocation after another. Each call must give its usual answer or MEMPLAN_OUT_OF_MEMORY,
// and never crash or leak. It replaces operator new, and so is a program of its own.
#include <memplan/memplan.h>

#include <cstdio>
#include <cstdlib>
#include <new>
#include <string>

#include "tiny_job.h"

namespace {

long allocations_until_failure = -1;  // negative: never
bool failure_lasts = false;
long live_allocations = 0;

struct Outcome {
  memplan_status status = MEMPLAN_OK;
  bool starved = false;
  std::string json;
};

Outcome estimate_with(long allocations) {
  memplan_context* context = nullptr;
  memplan_request* request = nullptr;
  memplan_result* result = nullptr;
  memplan_error* error = nullptr;
  char* json = nullptr;

  allocations_until_failure = allocations;
  memplan_status status = memplan_context_new(R"({"environment": false})", &context, &error);
  if (status == MEMPLAN_OK) status = memplan_request_new(&request, &error);
  if (status == MEMPLAN_OK) status = memplan_request_add_json(request, TINY_JOB(""), nullptr, &error);
  if (status == MEMPLAN_OK) status = memplan_request_add_flag(request, "use_peft", "true", &error);
  if (status == MEMPLAN_OK) status = memplan_estimate(context, request, &result, &error);
  if (status == MEMPLAN_OK) status = memplan_result_render(result, "json", &json, nullptr, &error);
  const bool starved = allocations_until_failure <= 0;
  allocations_until_failure = -1;

  Outcome outcome{status, starved, json != nullptr ? json : ""};
  memplan_string_free(json);
  memplan_error_free(error);
  memplan_result_free(result);
  memplan_request_free(request);
  memplan_context_free(context);
  return outcome;
}

}  // namespace

void* operator new(std::size_t size) {
  if (allocations_until_failure == 0) {
    if (!failure_lasts) allocations_until_failure = -1;
    throw std::bad_alloc();
  }
  if (allocations_until_failure > 0) --allocations_until_failure;
  void* memory = std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  ++live_allocations;
  return memory;
}

void operator delete(void* memory) noexcept {
  if (memory != nullptr) --live_allocations;
  std::free(memory);
}

void operator delete(void* memory, std::size_t /*size*/) noexcept { operator delete(memory); }

int main() {
  const Outcome expected = estimate_with(-1);
  if (expected.status != MEMPLAN_OK) return 1;
  const long live_before = live_allocations;
  long refused = 0;
  for (long allocations = 0;; ++allocations) {
    failure_lasts = allocations % 2 == 0;
    bool starved = false;
    {
      const Outcome outcome = estimate_with(allocations);
      starved = outcome.starved;
      refused += outcome.status == MEMPLAN_OUT_OF_MEMORY ? 1 : 0;
      if (outcome.status != MEMPLAN_OUT_OF_MEMORY && outcome.json != expected.json) {
        std::printf("failing allocation %ld gave another answer: %s\n", allocations,
                    memplan_status_name(outcome.status));
        return 1;
      }
    }
    if (live_allocations != live_before) {
      std::printf("failing allocation %ld leaked\n", allocations);
      return 1;
    }
    if (!starved) break;
  }
  std::printf("%ld failed allocations were reported\n", refused);
  return refused > 0 ? 0 : 1;
}
