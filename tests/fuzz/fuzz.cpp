// libFuzzer's targets, in one program: MEMPLAN_FUZZ names the one to run, which has its seeds in corpus/ under that
// name. Bad input may only be refused; any other exception, and any broken promise, ends the run.
#include <memplan/memplan.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/encoding.h"
#include "base/errors.h"
#include "base/json.h"
#include "base/text.h"
#include "calls.h"
#include "estimate/run.h"
#include "input/catalog/profile.h"
#include "input/document.h"
#include "input/file_kinds.h"
#include "input/request.h"
#include "resolve/resolve.h"
#include "spec/allocator_options.h"

namespace {

using namespace memplan;
using namespace fuzz;

constexpr const char* tiny_job = R"({"model": {"model_type": "llama", "vocab_size": 1000, "hidden_size": 128,
    "intermediate_size": 256, "num_hidden_layers": 1, "num_attention_heads": 2}, "gpu": "A40", "max_length": 64})";

Request tiny_request() {
  static const Request request = [] {
    Request built;
    built.add_settings(parse_json(tiny_job, "job"), "job");
    return built;
  }();
  return request;
}

Job resolve_fully(const Request& request) {
  static const Catalog catalog;
  request.merged();
  return resolve(request, catalog).job;
}

void resolve_document(const Value& document) {
  Request request = tiny_request();
  request.add_document(document, "input");
  resolve_fully(request);
}

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  for_each_word(text, '\n', [&](std::string_view line) { lines.emplace_back(line); });
  return lines;
}

void fuzz_json(const std::string& bytes) {
  const Value document = parse_json(decode_text(bytes, "input"), "input");
  to_json(document);
  resolve_document(document);
}

void fuzz_yaml(const std::string& bytes) { resolve_document(parse_tree(decode_text(bytes, "input"), "input")); }

void fuzz_requirements(const std::string& bytes) {
  const std::string text = decode_text(bytes, "input");
  is_requirements(text, "input");
  Request request = tiny_request();
  read_requirements(text, "input", request);
  resolve_fully(request);
}

void fuzz_shell(const std::string& bytes) {
  const std::string text = decode_text(bytes, "input");
  is_shell_script(text, "input");
  Request request = tiny_request();
  read_shell_script(text, "input", request);
  resolve_fully(request);
}

// A word on each line.
void fuzz_command(const std::string& bytes) {
  Request request = tiny_request();
  request.add_command(lines_of(bytes));
  resolve_fully(request);
}

void fuzz_allocator(const std::string& bytes) { parse_allocator_options(bytes); }

Owned<memplan_request> tiny_c_request() {
  memplan_request* request = nullptr;
  require(succeeds(memplan_request_new, &request) && succeeds(memplan_request_add_json, request, tiny_job, "job"),
          "the tiny job is read");
  return {request, memplan_request_free};
}

void run_and_render(const char* command, const memplan_request* request, const char* options) {
  memplan_result* result = nullptr;
  if (!succeeds(memplan_run, context(), command, request, options, &result)) return;
  require(memplan_result_gpu_peak_allocated(result) <= memplan_result_gpu_peak_reserved(result),
          "allocated <= reserved");
  // The text of a failing job ends with a plan, which takes many walks.
  const bool fails = memplan_result_verdict(result) > MEMPLAN_VERDICT_TIGHT;
  for (const char* format : {"json", fails ? "slurm" : "text"}) {
    char* text = nullptr;
    if (succeeds(memplan_result_render, result, format, &text, nullptr)) memplan_string_free(text);
  }
  memplan_result_free(result);
}

// Through the whole walk, since a config's numbers are the tensors' shapes.
void fuzz_model(const std::string& bytes) {
  constexpr int most_layers = 4;  // more would only repeat them, slowly
  const std::string settings = R"({"model": )" + bytes + "}";
  Request parsed = tiny_request();
  parsed.add_settings(parse_json(settings, "input"), "input");
  if (resolve_fully(parsed).architecture.layers > most_layers) return;
  const Owned<memplan_request> request = tiny_c_request();
  if (succeeds(memplan_request_add_json, request.get(), settings.c_str(), "input")) {
    run_and_render("estimate", request.get(), nullptr);
  }
}

// A family's profile, and then a job on a tiny model of that family.
void fuzz_family(const std::string& bytes) {
  Profile profile = parse_profile(decode_text(bytes, "input"), "input");
  auto* family = std::get_if<Family>(&profile);
  if (family == nullptr) return;
  Value config = *parse_json(tiny_job, "job").find("model");
  config["model_type"] = *family->model_type;
  Families families;
  families.add(std::move(*family));
  Job job = resolve_fully(tiny_request());
  job.architecture = read_architecture(config, families);
  walk_run(job, 0);
}

void fuzz_log(const std::string& bytes) {
  const Owned<memplan_request> request = tiny_c_request();
  run_and_render("explain", request.get(), to_json(Value::Object{{"log", bytes}}).c_str());
}

// Each line is one call: JSON for the request or for `memplan_answer`, or "key value" for a flag.
void fuzz_capi(const std::string& bytes) {
  const Owned<memplan_request> request = tiny_c_request();
  for (const std::string& line : lines_of(bytes)) {
    if (line.starts_with('{')) {
      succeeds(memplan_request_add_json, request.get(), line.c_str(), "input");
    } else if (line.starts_with('?')) {
      char* answer = nullptr;
      succeeds(memplan_answer, context(), request.get(), line.data() + 1, line.size() - 1, &answer);
      memplan_string_free(answer);
      return;
    } else {
      const std::string key = line.substr(0, line.find(' '));
      memplan_flag_kind_of(key.c_str());
      succeeds(memplan_request_add_flag, request.get(), key.c_str(),
               line.c_str() + std::min(key.size() + 1, line.size()));
    }
  }
  std::int64_t peak = 0;
  if (succeeds(memplan_peak_allocated, context(), request.get(), &peak)) require(peak >= 0, "a size is not negative");
  run_and_render("estimate", request.get(), nullptr);
}

struct Target {
  std::string_view name;
  void (*run)(const std::string& bytes);
};

constexpr std::array targets = std::to_array<Target>({
    {"json", fuzz_json},
    {"yaml", fuzz_yaml},
    {"requirements", fuzz_requirements},
    {"shell", fuzz_shell},
    {"command", fuzz_command},
    {"allocator", fuzz_allocator},
    {"model", fuzz_model},
    {"family", fuzz_family},
    {"learned", fuzz_family},
    {"log", fuzz_log},
    {"capi", fuzz_capi},
});

const Target& chosen_target() {
  const char* name = std::getenv("MEMPLAN_FUZZ");  // NOLINT(concurrency-mt-unsafe)
  for (const Target& target : targets) {
    if (name != nullptr && target.name == name) return target;
  }
  std::fputs("set MEMPLAN_FUZZ to the name of a folder in tests/fuzz/corpus\n", stderr);
  std::_Exit(2);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const Target& target = chosen_target();
  try {
    target.run(std::string(data, data + size));
  } catch (const InputError& error) {
    require(*error.what() != '\0', "a refusal has a message");
  }
  return 0;
}
