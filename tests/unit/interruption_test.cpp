// Time limits and cancelling, through the C API.
#include <memplan/memplan.h>

#include <catch2/catch.hpp>
#include <string>
#include <thread>

#include "../capi/tiny_job.h"

namespace {

constexpr const char* long_job = R"({"gpu": "A40", "batch_widths": [8, 16, 24, 32, 40, 48, 56, 64, 72, 80], "model":
    {"model_type": "llama", "hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2000}})";

struct Asker {
  memplan_context* context = nullptr;
  memplan_limit* limit = nullptr;
  memplan_error* error = nullptr;

  Asker() { REQUIRE(memplan_context_new(R"({"confine": "none"})", &context, nullptr) == MEMPLAN_OK); }
  ~Asker() {
    memplan_error_free(error);
    memplan_limit_free(limit);
    memplan_context_free(context);
  }

  static memplan_status estimate_once(void* asker, memplan_error** error) {
    memplan_result* result = nullptr;
    const auto status = memplan_estimate_json(static_cast<Asker*>(asker)->context, TINY_JOB(""), &result, error);
    CHECK((result != nullptr) == (status == MEMPLAN_OK));
    memplan_result_free(result);
    return status;
  }

  static memplan_status estimate_until_stopped(void* asker, memplan_error** error) {
    memplan_status status = MEMPLAN_OK;
    while (status == MEMPLAN_OK) status = estimate_once(asker, error);
    return status;
  }
};

}  // namespace

TEST_CASE("A context's time limit ends a long call", "[interruption]") {
  memplan_context* context = nullptr;
  memplan_result* result = nullptr;
  CHECK(memplan_context_new(R"({"timeout_ms": 0})", &context, nullptr) == MEMPLAN_INVALID_ARGUMENT);
  REQUIRE(memplan_context_new(R"({"timeout_ms": 2})", &context, nullptr) == MEMPLAN_OK);
  CHECK(memplan_estimate_json(context, long_job, &result, nullptr) == MEMPLAN_TIMED_OUT);
  CHECK(result == nullptr);
  memplan_context_free(context);
}

TEST_CASE_METHOD(Asker, "The calls under a limit share its time", "[interruption]") {
  REQUIRE(memplan_limit_new(20, nullptr, nullptr, &limit, nullptr) == MEMPLAN_OK);
  CHECK(memplan_limit_apply(limit, estimate_until_stopped, this, &error) == MEMPLAN_TIMED_OUT);
  CHECK(memplan_error_message(error) == std::string("the time limit passed"));
  CHECK(estimate_once(this, nullptr) == MEMPLAN_OK);
}

TEST_CASE_METHOD(Asker, "Another thread cancels", "[interruption]") {
  REQUIRE(memplan_limit_new(0, nullptr, nullptr, &limit, nullptr) == MEMPLAN_OK);
  CHECK(memplan_limit_apply(limit, estimate_once, this, nullptr) == MEMPLAN_OK);
  std::thread other(memplan_limit_cancel, limit);
  CHECK(memplan_limit_apply(limit, estimate_until_stopped, this, nullptr) == MEMPLAN_CANCELLED);
  other.join();
  CHECK(memplan_limit_apply(limit, estimate_once, this, nullptr) == MEMPLAN_CANCELLED);
}

TEST_CASE_METHOD(Asker, "A callback cancels, whenever it is asked", "[interruption]") {
  int left = 0;
  const memplan_is_cancelled count_down = [](void* count) {
    return static_cast<int>(--*static_cast<int*>(count) == 0);
  };
  REQUIRE(memplan_limit_new(0, count_down, &left, &limit, nullptr) == MEMPLAN_OK);
  REQUIRE(memplan_limit_apply(limit, estimate_once, this, nullptr) == MEMPLAN_OK);
  const int questions = -left;
  REQUIRE(questions >= 2);
  // It says yes only once, so code that swallowed the interruption would go on to an answer.
  for (int question = 1; question <= questions; question += 1 + questions / 50) {
    left = question;
    CHECK(memplan_limit_apply(limit, estimate_once, this, nullptr) == MEMPLAN_CANCELLED);
  }
}

TEST_CASE_METHOD(Asker, "Wrong uses of a limit give a status", "[interruption]") {
  CHECK(memplan_limit_new(-1, nullptr, nullptr, &limit, nullptr) == MEMPLAN_INVALID_ARGUMENT);
  CHECK(memplan_limit_new(1, nullptr, nullptr, nullptr, nullptr) == MEMPLAN_INVALID_ARGUMENT);
  CHECK(memplan_limit_apply(nullptr, estimate_once, this, nullptr) == MEMPLAN_INVALID_ARGUMENT);
  REQUIRE(memplan_limit_new(INT64_MAX, nullptr, nullptr, &limit, nullptr) == MEMPLAN_OK);
  CHECK(memplan_limit_apply(limit, nullptr, this, nullptr) == MEMPLAN_INVALID_ARGUMENT);
  CHECK(memplan_limit_apply(limit, estimate_once, this, nullptr) == MEMPLAN_OK);
  memplan_limit_cancel(nullptr);
}
