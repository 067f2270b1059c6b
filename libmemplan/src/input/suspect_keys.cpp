#include "input/suspect_keys.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/text.h"
#include "input/recipes/translation.h"

namespace memplan {
namespace {

// A word that ends in a star stands for all that start like it.
constexpr std::string_view words_of_memory =
    // What is trained.
    "tuner* adapter* lora* qlora dora peft rank freez* frozen unfreez* unfrozen trainable layers experts moe "
    // In which format.
    "bit bits nbits wbits 4bit 8bit kbit int4 int8 nf4 fp4 fp8 float8 quant* bnb gptq awq qat precision dtype amp half "
    "bf16 fp16 fp32 bfloat16 float16 "
    // Over which cards.
    "parallel* tp pp cp sp ep dp shard* zero zero1 zero2 zero3 fsdp* deepspeed ds ulysses offload* gpus ngpus nproc "
    "nnodes nodes devices "
    // With which kernels and state.
    "recompute remat* checkpointing flash* attn xformers liger unsloth kernel* fused compile pack packed packing "
    "optim optimizer galore ema accum* "
    // Beside which other models.
    "teacher critic vllm sglang rollout* pixels frames";

// These tell only together: one word from each side.
constexpr std::pair<std::string_view, std::string_view> pairs_of_memory[] = {
    {"grad gradient activation*", "ckpt checkpoint* acc"},
    {"train training finetune finetuning tuning ft sft rlhf trainer", "type method mode"},
    {"ref reference reward", "model"},
    {"ray", "workers"},
    {"world", "size"},
    {"attention", "impl* backend type"},
    {"image img", "size resolution"},
};

// A constant of the schedule, or what is done with the results: `lora_lr`, `save_optimizer`.
constexpr std::string_view words_of_no_weight =
    "lr alpha beta* eps* decay coef* warmup scheduler seed log* wandb swanlab mlflow port url host column* dataset "
    "data preprocess* output save export hub push merge* local node";

// The libraries that are followed may have these on unasked.
constexpr std::string_view words_that_tell_when_off = "checkpoint* ckpt bf16";

// Each brings in the settings of other files, as Hydra's `defaults` does.
constexpr std::string_view keys_that_include = "defaults include includes extends inherit inherits base_config _base_";

bool is_suspect(std::string_view name, const Value& value) {
  const std::vector<std::string> words = split(lowercase(name), "_-.");
  const auto has = [&](std::string_view list) {
    return std::ranges::any_of(words, [&](const std::string& word) { return lists_key(word, list); });
  };
  if (value.is_null() || (is_off(value) && !has(words_that_tell_when_off))) return false;
  if (is_listed(name, keys_that_include)) return true;
  if (has("parallel* gpus nproc")) return true;  // also beside "data" and "node"
  const auto has_both = [&](const auto& pair) { return has(pair.first) && has(pair.second); };
  return !has(words_of_no_weight) && (has(words_of_memory) || std::ranges::any_of(pairs_of_memory, has_both));
}

}  // namespace

bool bears_on_memory(std::string_view key, const Value& value) {
  if (is_suspect(key.substr(key.rfind('.') + 1), value)) return true;
  const auto* members = value.get<Value::Object>();
  return members != nullptr && members->size() <= limits::settings &&
         std::ranges::any_of(*members, [](const Value::Member& member) {
           return meaning_of(member.first).setting == nullptr && bears_on_memory(member.first, member.second);
         });
}

}  // namespace memplan
