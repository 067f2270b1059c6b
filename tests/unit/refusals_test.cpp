#include <catch2/catch.hpp>

#include "base/errors.h"
#include "settings_support.h"

using namespace memplan;
using namespace memplan::testing;

namespace {

std::vector<Refusal> refusals_of(const Request& request) {
  try {
    resolved(request);
  } catch (const Unsupported& error) {
    return error.refusals();
  }
  return {};
}

std::vector<std::string> refused_keys(const Request& request) {
  std::vector<std::string> keys;
  for (const Refusal& refusal : refusals_of(request)) keys.push_back(refusal.key);
  return keys;
}

}  // namespace

TEST_CASE("a refusal has its key as the user wrote it, and its reason") {
  const std::vector<Refusal> refusals = refusals_of(llama_request("_attn_implementation: flash_attention_4"));
  REQUIRE(refusals.size() == 1);
  CHECK(refusals[0].key == "_attn_implementation");
  CHECK(refusals[0].reason == "flash_attention_4 is not modelled");
}

TEST_CASE("every step of resolving goes on past a refusal") {
  const Request request = llama_request(
      "torch_compile: true, pipeline_parallel_size: 2, "
      "gpu_ids: '-1', pytorch_cuda_alloc_conf: 'backend:cudaMallocAsync', "
      "trainer: ppo, use_peft: true, init_lora_weights: eva, mixed_precision: fp8, "
      "attn_implementation: flash_attention_4, train_sampling_strategy: batch_rebalance, optim: galore_adamw, "
      "distributed_type: MEGATRON_LM, device_map: {a: 0, b: 1}");
  CHECK(refused_keys(request) ==
        std::vector<std::string>{"torch_compile", "pipeline_parallel_size", "gpu_ids", "pytorch_cuda_alloc_conf",
                                 "trainer", "init_lora_weights", "mixed_precision", "attn_implementation",
                                 "train_sampling_strategy", "optim", "distributed_type", "device_map"});
}

TEST_CASE("a model that is refused or unknown hides no other refusal") {
  CHECK(refused_keys(llama_request("model: {model_type: mamba}, optim: galore_adamw")) ==
        std::vector<std::string>{"model", "optim"});
  CHECK(refused_keys(llama_request("model: nobody/nothing, torch_compile: true, optim: galore_adamw")) ==
        std::vector<std::string>{"torch_compile", "optim"});
}

TEST_CASE("a recipe's refusal holds until its key is changed") {
  Request request;
  request.add_document(settings_of("base_model: Qwen/Qwen3-8B, sequence_len: 64, micro_batch_size: 1, adapter: lora, "
                                   "use_scattermoe: true, use_sonicmoe: true"),
                       "recipe");
  CHECK(refused_keys(request) == std::vector<std::string>{"use_scattermoe", "use_sonicmoe"});
  CHECK_THROWS_AS(request.merged(), Unsupported);
  request.add_flag("use_scattermoe", "false");
  CHECK(refused_keys(request) == std::vector<std::string>{"use_sonicmoe"});
}
