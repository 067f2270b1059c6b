// memplan_jobs: puts each job on standard input through every command, and prints its verdict, or "refused".
// A line is {"job": settings, "plan": options, "explain": options, "format": name}; a command with no options is left
// out. valid_jobs.py draws them.
#include <memplan/memplan.h>

#include <cstdint>
#include <iostream>
#include <string>

#include "base/json.h"
#include "calls.h"

namespace {

using namespace memplan;
using namespace fuzz;

Owned<memplan_result> run(const char* command, const memplan_request& request, const Value* options,
                          const char* format) {
  memplan_result* result = nullptr;
  const std::string given = options != nullptr ? to_json(*options) : "{}";
  char* text = nullptr;
  if (succeeds(memplan_run, context(), command, &request, given.c_str(), &result)) {
    succeeds(memplan_result_render, result, format, &text, nullptr);
  }
  memplan_string_free(text);
  return {result, memplan_result_free};
}

const char* outcome_of(const Value& line) {
  memplan_request* made = nullptr;
  require(succeeds(memplan_request_new, &made), "a request can be made");
  const Owned<memplan_request> request(made, memplan_request_free);
  if (!succeeds(memplan_request_add_json, made, to_json(*line.find("job")).c_str(), "job")) return "refused";
  const Owned<memplan_result> estimate =
      run("estimate", *made, nullptr, line.find("format")->get<std::string>()->c_str());
  if (!estimate) return "refused";
  require(memplan_result_gpu_peak_allocated(estimate.get()) <= memplan_result_gpu_peak_reserved(estimate.get()),
          "allocated <= reserved");
  for (const char* command : {"plan", "explain"}) {
    if (const Value* options = line.find(command)) run(command, *made, options, "text");
  }
  return memplan_verdict_name(memplan_result_verdict(estimate.get()));
}

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << outcome_of(parse_json(line, "line")) << '\n' << std::flush;
  }
}
