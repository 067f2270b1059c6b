#include <memplan/memplan.h>

#include <catch2/catch.hpp>
#include <string>

#include "../capi/tiny_job.h"
#include "base/json.h"
#include "capi/boundary.h"

namespace {

struct Handles {
  memplan_context* context = nullptr;
  memplan_request* request = nullptr;
  memplan_result* result = nullptr;
  memplan_error* error = nullptr;
  char* text = nullptr;

  Handles() {
    REQUIRE(memplan_context_new(R"({"environment": false})", &context, nullptr) == MEMPLAN_OK);
    REQUIRE(memplan_request_new(&request, nullptr) == MEMPLAN_OK);
    REQUIRE(memplan_request_add_json(request, TINY_JOB(""), nullptr, nullptr) == MEMPLAN_OK);
  }
  ~Handles() {
    memplan_string_free(text);
    memplan_error_free(error);
    memplan_result_free(result);
    memplan_request_free(request);
    memplan_context_free(context);
  }
};

}  // namespace

TEST_CASE_METHOD(Handles, "wrong calls give a status", "[capi]") {
  memplan_context* no_context = context;
  memplan_request* copy = nullptr;
  const char* const words[] = {"python", nullptr};
  const memplan_status statuses[] = {
      memplan_context_new(nullptr, nullptr, nullptr),
      memplan_context_new("{", &no_context, nullptr),
      memplan_context_new(R"({"profile": []})", &no_context, nullptr),
      memplan_context_new(R"({"profiles": [1]})", &no_context, nullptr),
      memplan_context_add_profiles(nullptr, ".", nullptr),
      memplan_context_add_profiles(context, nullptr, nullptr),
      memplan_request_new(nullptr, nullptr),
      memplan_request_new_in(nullptr, request, &copy, nullptr),
      memplan_request_new_in(context, request, nullptr, nullptr),
      memplan_request_copy(nullptr, &copy, nullptr),
      memplan_request_add_file(nullptr, "a", nullptr),
      memplan_request_add_file(request, nullptr, nullptr),
      memplan_request_add_json(request, nullptr, nullptr, nullptr),
      memplan_request_add_json(request, "{}", "\xc0\x80", nullptr),
      memplan_request_add_flag(request, nullptr, "1", nullptr),
      memplan_request_add_flag(request, "gpu", "\xed\xa0\x80", nullptr),
      memplan_request_add_command(request, nullptr, 1, nullptr),
      memplan_request_add_command(request, words, 2, nullptr),
      memplan_estimate(nullptr, request, &result, nullptr),
      memplan_estimate(context, nullptr, &result, nullptr),
      memplan_estimate(context, request, nullptr, nullptr),
      memplan_estimate_json(context, nullptr, &result, nullptr),
      memplan_run(context, nullptr, request, nullptr, &result, nullptr),
      memplan_run(context, "guess", request, nullptr, &result, nullptr),
      memplan_run(context, "estimate", request, R"({"timeline": 1})", &result, nullptr),
      memplan_answer(context, nullptr, nullptr, 0, &text, nullptr),
      memplan_result_render(nullptr, "json", &text, nullptr, nullptr),
  };
  for (const memplan_status& status : statuses) {
    CAPTURE(&status - statuses);
    CHECK(status == MEMPLAN_INVALID_ARGUMENT);
  }
  CHECK(no_context == nullptr);
  CHECK(memplan_result_verdict(nullptr) == MEMPLAN_VERDICT_UNKNOWN);
  CHECK(memplan_result_gpu_required(nullptr) == -1);
  CHECK(memplan_flag_kind_of(nullptr) == MEMPLAN_FLAG_UNKNOWN);
}

TEST_CASE_METHOD(Handles, "an unknown model's error holds its id", "[capi]") {
  CHECK(memplan_estimate_json(context, R"({"model": "nobody/nothing"})", &result, &error) == MEMPLAN_UNKNOWN_MODEL);
  CHECK(result == nullptr);
  CHECK(memplan_error_model(error) == std::string("nobody/nothing"));
  CHECK_THAT(memplan_error_message(error), Catch::Contains("unknown model"));
}

TEST_CASE_METHOD(Handles, "a failed call adds nothing, and a copy is independent", "[capi]") {
  memplan_request* copy = nullptr;
  REQUIRE(memplan_request_copy(request, &copy, nullptr) == MEMPLAN_OK);
  CHECK(memplan_request_add_flag(copy, "gpu_memory", "1", nullptr) == MEMPLAN_OK);
  memplan_request_free(copy);
  CHECK(memplan_request_add_json(request, R"({"gpu_memory": 1, "lora_r": -1})", nullptr, nullptr) == MEMPLAN_BAD_INPUT);
  REQUIRE(memplan_estimate(context, request, &result, &error) == MEMPLAN_OK);
  CHECK(memplan_result_verdict(result) == MEMPLAN_VERDICT_FITS);
}

TEST_CASE_METHOD(Handles, "the getters agree with the JSON", "[capi]") {
  REQUIRE(memplan_request_add_flag(request, "use_peft", "true", nullptr) == MEMPLAN_OK);
  REQUIRE(memplan_estimate(context, request, &result, &error) == MEMPLAN_OK);
  CHECK(memplan_result_render(result, "snapshot", &text, nullptr, nullptr) == MEMPLAN_INVALID_ARGUMENT);
  REQUIRE(memplan_result_render(result, "json", &text, nullptr, nullptr) == MEMPLAN_OK);
  memplan::Value json = memplan::parse_json(text, "result");
  const auto number = [&](const char* group, const char* key) { return *json[group][key].get<std::int64_t>(); };
  CHECK(memplan_verdict_name(memplan_result_verdict(result)) == *json["verdict"].get<std::string>());
  CHECK(memplan_result_gpu_peak_allocated(result) == number("gpu", "peak_allocated"));
  CHECK(memplan_result_gpu_peak_reserved(result) == number("gpu", "peak_reserved"));
  CHECK(memplan_result_gpu_required(result) == number("gpu", "required"));
  CHECK(memplan_result_gpu_capacity(result) == number("gpu", "capacity"));
  CHECK(memplan_result_host_rank_peak(result) == number("host", "rank_peak"));
  CHECK(memplan_result_host_node_peak(result) == number("host", "node_peak"));
  CHECK(memplan_result_parameters_total(result) == number("parameters", "total"));
  CHECK(memplan_result_parameters_trainable(result) == number("parameters", "trainable"));
  CHECK(memplan_result_host_capacity(result) == -1);
}

TEST_CASE_METHOD(Handles, "a request made in a context starts with the settings of its base", "[capi]") {
  memplan_request* made = nullptr;
  REQUIRE(memplan_request_new_in(context, request, &made, nullptr) == MEMPLAN_OK);
  CHECK(memplan_estimate(context, made, &result, nullptr) == MEMPLAN_OK);
  memplan_request_free(made);
}

TEST_CASE("an error hands out each refusal", "[capi]") {
  memplan_error* error = nullptr;
  const auto refuse = [] { throw memplan::Unsupported("two keys", {{"a", "first"}, {"b", "second"}}); };
  REQUIRE(memplan::capi::guard(&error, refuse) == MEMPLAN_UNSUPPORTED);
  CHECK(memplan_error_refusal_count(error) == 2);
  CHECK(memplan_error_refusal_key(error, 1) == std::string("b"));
  CHECK(memplan_error_refusal_reason(error, 0) == std::string("first"));
  CHECK(memplan_error_refusal_key(error, 2) == nullptr);
  CHECK(memplan_error_refusal_reason(nullptr, 0) == nullptr);
  memplan_error_free(error);
}
