// What `"environment": false` hides. Each case first shows that the variable counts in a default context.
#include <memplan/memplan.h>

#include <catch2/catch.hpp>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "../capi/tiny_job.h"
#include "input/system/confinement.h"
#include "settings_support.h"

using Catch::Contains;
using memplan::testing::ScratchFolder;

namespace {

constexpr const char* no_variables = R"({"environment": false})";

class SetVariable {
 public:
  SetVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  SetVariable(const SetVariable&) = delete;
  SetVariable& operator=(const SetVariable&) = delete;
  ~SetVariable() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

struct Question {
  const char* context_options = nullptr;
  std::vector<const char*> command;
  const char* settings = "{}";
  bool request_in_context = true;
};

// The estimate of a tiny job as JSON, or the error.
std::string answer_to(const Question& question) {
  memplan_context* context = nullptr;
  memplan_request* request = nullptr;
  REQUIRE(memplan_context_new(question.context_options, &context, nullptr) == MEMPLAN_OK);
  REQUIRE((question.request_in_context ? memplan_request_new_in(context, nullptr, &request, nullptr)
                                       : memplan_request_new(&request, nullptr)) == MEMPLAN_OK);
  REQUIRE(memplan_request_add_json(request, TINY_JOB(""), nullptr, nullptr) == MEMPLAN_OK);
  if (const auto& words = question.command; !words.empty()) {
    REQUIRE(memplan_request_add_command(request, words.data(), words.size(), nullptr) == MEMPLAN_OK);
  }
  const std::string settings = question.settings;
  char* line = nullptr;
  REQUIRE(memplan_answer(context, request, settings.data(), settings.size(), &line, nullptr) == MEMPLAN_OK);
  std::string answer = line;
  memplan_string_free(line);
  memplan_request_free(request);
  memplan_context_free(context);
  return answer;
}

}  // namespace

TEST_CASE("Without variables, accelerate's default config is not found", "[environment]") {
  const ScratchFolder folder;
  const auto config = folder.write(".cache/huggingface/accelerate/default_config.yaml", "num_processes: 1\n");
  const SetVariable hf_home("HF_HOME", GENERATE(true, false) ? config.parent_path().parent_path().string() : "");
  const SetVariable cache("XDG_CACHE_HOME", "");
  const SetVariable home("HOME", folder.path());
  const std::vector launch = {"accelerate", "launch", "train.py"};
  CHECK_THAT(answer_to({nullptr, launch}), Contains("default-config"));
  CHECK_THAT(answer_to({.context_options = no_variables, .command = launch, .request_in_context = false}),
             Contains("default-config"));

  // Nor does the working directory stand in for the unknown home.
  const auto before = std::filesystem::current_path();
  std::filesystem::current_path(folder.path());
  CHECK_THAT(answer_to({no_variables, launch}), Contains("verdict") && !Contains("default-config"));
  std::filesystem::current_path(before);

  const std::string own_home = "HOME=" + folder.path().string();
  CHECK_THAT(answer_to({no_variables, {own_home.c_str(), "accelerate", "launch", "train.py"}}),
             Contains("default-config"));
}

TEST_CASE("Without variables, a shell command inherits none", "[environment]") {
  const SetVariable length("LENGTH", "128");
  const std::vector launch = {"python train.py --max_length $LENGTH"};
  CHECK_THAT(answer_to({nullptr, launch}), !Contains("$LENGTH"));
  CHECK_THAT(answer_to({no_variables, launch}), Contains("'$LENGTH' is unknown"));
}

TEST_CASE("Without variables, ~ is not the home", "[environment]") {
  const ScratchFolder folder;
  folder.write("tiny/config.json", R"({"model_type": "llama", "num_hidden_layers": 1})");
  const SetVariable home("HOME", folder.path());
  const char* settings = R"({"model": "~/tiny"})";
  CHECK_THAT(answer_to({nullptr, {}, settings}), Contains("verdict"));
  CHECK_THAT(answer_to({no_variables, {}, settings}), Contains("is no file, folder or hub id"));
}

TEST_CASE("Without variables, CUDA's do not choose this machine's card", "[environment]") {
  const ScratchFolder folder;
  const auto smi = folder.write("nvidia-smi", "#!/bin/sh\necho 'NVIDIA A40, 46068'; echo 'NVIDIA L4, 23034'\n");
  std::filesystem::permissions(smi, std::filesystem::perms::owner_all);
  const SetVariable path("PATH", folder.path());
  const SetVariable visible("CUDA_VISIBLE_DEVICES", "0");
  const SetVariable order("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
  CHECK_THAT(answer_to({nullptr, {}, R"({"gpu": "auto"})"}), Contains(R"("name":"A40")"));
  CHECK_THAT(answer_to({no_variables, {}, R"({"gpu": "auto"})"}), Contains(R"("name":"L4")"));

  const char* first_card = R"({"gpu": "auto", "env": {"CUDA_VISIBLE_DEVICES": "0"}})";
  CHECK_THAT(answer_to({nullptr, {}, first_card}), !Contains("CUDA_DEVICE_ORDER"));
  CHECK_THAT(answer_to({no_variables, {}, first_card}), Contains("set CUDA_DEVICE_ORDER"));
}

TEST_CASE("A confined request gets models from the hub cache that the context names, and no file of it",
          "[environment]") {
  const ScratchFolder cache;
  const auto config =
      cache.write("models--org--tiny/snapshots/a/config.json", R"({"model_type": "llama", "num_hidden_layers": 1})");
  const SetVariable variable("HF_HUB_CACHE", cache.path());
  const char* by_id = R"({"model": "org/tiny"})";
  CHECK_THAT(answer_to({nullptr, {}, by_id}), Contains("verdict"));
  CHECK_THAT(answer_to({R"({"confine": "none"})", {}, by_id}), Contains("unknown_model"));

  const std::string options = R"({"confine": "none", "hub_cache": ")" + cache.path().string() + "\"}";
  const std::string by_path = R"({"model": ")" + config.string() + "\"}";
  CHECK_THAT(answer_to({options.c_str(), {}, by_id}), Contains("verdict"));
  CHECK_THAT(answer_to({options.c_str(), {}, by_path.c_str()}), Contains("is no file, folder or hub id"));
}

TEST_CASE("A confined environment lists and dates only what is under its folder", "[environment]") {
  const ScratchFolder folder;
  const auto inside = folder.write("jobs/models/a", "");
  const auto outside = folder.write("other/b", "");
  std::filesystem::create_directory_symlink("../other", folder.path() / "jobs/out");
  const memplan::Environment confined({.confinement = std::make_shared<memplan::Confinement>(folder.path() / "jobs")});
  CHECK(confined.entries_of("models") == std::vector<std::filesystem::path>{"models/a"});
  CHECK(confined.entries_of("out").empty());
  CHECK(confined.entries_of("..").empty());
  CHECK((confined.last_written(inside) > confined.last_written(outside)));
  CHECK((confined.last_written(outside) == confined.last_written("missing")));
}
