#include <catch2/catch.hpp>

#include "base/errors.h"
#include "settings_support.h"
#include "spec/releases.h"

using namespace memplan;
using namespace memplan::testing;
using Catch::Contains;

namespace {

const std::string mid_2024 = "versions: {transformers: 4.41.2}, ";
const std::string by_accelerate = "distributed_type: FSDP, num_processes: 4, ";
const std::string by_arguments = "fsdp: full_shard auto_wrap, num_processes: 4, ";

Job job_of(const std::string& keys) { return resolved(keys).job; }
Fsdp fsdp_of(const std::string& keys) { return job_of(keys).parallelism.fsdp; }
Conflicts conflicts_of(const std::string& keys) { return resolved(keys).conflicts; }

std::string tiny_model(const std::string& more) {
  return "model: {model_type: llama, vocab_size: 64, hidden_size: 64, intermediate_size: 64, num_attention_heads: 2, " +
         more + "}";
}

}  // namespace

TEST_CASE("Defaults follow the trainer and the versions") {
  const ResolvedJob newest = resolved("");
  CHECK(newest.job.weights.dtype == DType::bfloat16);
  CHECK(newest.job.optimizer.implementation == OptimizerImplementation::fused);
  CHECK((newest.job.batch.rows == 8 && newest.job.batch.padded && !newest.job.training.use_cache));
  CHECK((newest.job.saving && !newest.job.evaluation && !newest.job.training.autocast));
  for (const char* key : {"versions", "padded", "dtype", "max_length", "optim", "trainer"}) CHECK(assumes(newest, key));
  CHECK_FALSE(assumes(resolved("dtype: bf16"), "dtype"));

  const Job old = job_of(mid_2024 + "gradient_checkpointing: true");
  CHECK((old.weights.dtype == DType::float32 && old.training.use_cache));
  CHECK(old.training.checkpointing == Checkpointing::reentrant);
  CHECK(old.optimizer.implementation == OptimizerImplementation::foreach);
  CHECK(job_of(mid_2024 + "load_in_4bit: true").weights.dtype == DType::float16);
  CHECK(job_of("versions: {transformers: 4.28.1}").training.attention == Attention::eager);
  CHECK(job_of("attn_implementation: flash_attention_2, versions: {flash_attn: 1.0.5}").training.attention ==
        Attention::flash1);

  const Job sft = job_of("trainer: sft");
  CHECK((sft.weights.dtype == DType::float32 && sft.training.autocast == DType::bfloat16 && sft.training.fused_head));
  CHECK(job_of("trainer: sft, versions: {trl: 1.9.0}").training.chunked_loss);
  CHECK(sft.training.checkpointing == Checkpointing::non_reentrant);
  const Job old_sft = job_of(mid_2024 + "trainer: sft, packing: true");
  CHECK((!old_sft.training.autocast && !old_sft.training.chunked_loss && !old_sft.batch.flattened &&
         !old_sft.batch.padded));
  CHECK(job_of("trainer: sft, packing: true, versions: {trl: 1.9.0}").batch.flattened);
  CHECK_FALSE(job_of("trainer: sft, packing: true").batch.flattened);
  CHECK(job_of("trainer: dpo, use_peft: true, lora_dropout: 0.1").lora->dropout == 0);
  CHECK(job_of("mixed_precision: fp16, bf16: false").training.autocast == DType::float16);
  CHECK(job_of("max_length: 100, pad_to_multiple_of: 64").batch.length == 128);
}

TEST_CASE("Versions are filled from the period, and held to those known") {
  CHECK(job_of(mid_2024).stack.torch == Version{2, 3, 1});
  CHECK(job_of("versions: {torch: 2.16.0}").stack.transformers == default_stack().transformers);
  const ResolvedJob future = resolved("versions: {transformers: 9.0.0, torch: 1.13.1}");
  CHECK((future.job.stack.transformers == default_stack().transformers && future.job.stack.torch == Version{2, 0}));
  CHECK(future.notices.size() == 1);
}

TEST_CASE("Adapters and quantization") {
  CHECK(job_of("use_peft: true").lora->rank == 16);
  const Lora lora = *job_of("peft_config: {target_modules: all-linear, init_lora_weights: true}").lora;
  CHECK((lora.rank == 8 && lora.dropout == 0 && lora.all_linear && lora.applied_by_script));
  CHECK_THAT(notices_of(resolved("lora_r: 8")), Contains("`use_peft` is not set"));

  const std::string qlora = "trainer: sft, dtype: bf16, versions: {trl: 0.19.1}, ";
  CHECK(job_of(qlora + "load_in_4bit: true").weights.storage_dtype == DType::bfloat16);
  const Weights by_script = job_of(qlora + "quantization_config: {load_in_4bit: true}").weights;
  CHECK((by_script.storage_dtype == DType::uint8 && by_script.compute_dtype == DType::float32));

  const Weights stored = job_of("model: unsloth/Llama-3.2-1B-Instruct-bnb-4bit").weights;
  CHECK((stored.prequantized && stored.quantization == Quantization::bnb4 && stored.double_quant));
  const Weights gptq =
      job_of(tiny_model("num_hidden_layers: 1, quantization_config: {quant_method: gptq, bits: 3, group_size: -1}"))
          .weights;
  CHECK((gptq.quantization == Quantization::gptq && gptq.bits == 3 && gptq.group_size == -1));
}

TEST_CASE("Launchers, processes and cards") {
  const Parallelism alone = job_of("node: g5.12xlarge").parallelism;
  CHECK((alone.launcher == Launcher::none && alone.visible_gpus == 4 && alone.processes() == 1));
  CHECK(job_of("node: g5.12xlarge, env: {CUDA_VISIBLE_DEVICES: '0,1'}").parallelism.visible_gpus == 2);
  CHECK(job_of("node: g5.12xlarge, distributed_type: FSDP").parallelism.processes() == 4);
  const Parallelism ddp =
      job_of("node: g5.12xlarge, num_processes: 8, use_peft: true, gradient_checkpointing: true").parallelism;
  CHECK((ddp.launcher == Launcher::torchrun && ddp.ddp.enabled && ddp.machines == 2 && ddp.ddp.find_unused_parameters));
  CHECK(job_of("distributed_type: NO, num_processes: 8").parallelism.processes() == 1);
  CHECK(job_of("device_map: {'': 0}").parallelism.device_map == DeviceMap::first_card);
  CHECK(job_of("env: {CUBLAS_WORKSPACE_CONFIG: ':16:8'}").cublas_workspace == 128 * KiB);
  CHECK(job_of("env: {PYTORCH_CUDA_ALLOC_CONF: 'expandable_segments:True'}").allocator.expandable_segments);
  CHECK_THROWS_WITH(job_of("num_processes: 3, num_machines: 2"), Contains("num_machines"));
  CHECK_THROWS_WITH(job_of("num_processes: 2, rank: 2"), Contains("rank"));
  CHECK_THROWS_WITH(job_of("gpu: A41"), Contains("test:1: gpu:"));
}

TEST_CASE("The mesh has the shards and the replicas") {
  const auto shape = [](const std::string& settings) {
    const Mesh mesh = job_of(settings).parallelism.mesh;
    return std::pair(mesh.size(Axis::replicate), mesh.size(Axis::shard));
  };
  CHECK(shape("num_processes: 4") == std::pair(4, 1));
  CHECK(shape("num_processes: 4, deepspeed.zero_optimization.stage: 0") == std::pair(4, 1));
  CHECK(shape("num_processes: 4, deepspeed.zero_optimization.stage: 2") == std::pair(1, 4));
  CHECK(shape(by_accelerate) == std::pair(1, 4));
  CHECK(shape(by_accelerate + "fsdp_config: {fsdp_sharding_strategy: NO_SHARD}") == std::pair(4, 1));
  CHECK(shape(by_accelerate + "num_machines: 2, fsdp_config: {fsdp_sharding_strategy: HYBRID_SHARD}") ==
        std::pair(2, 2));
  CHECK(shape(by_accelerate +
              "fsdp_config: {fsdp_version: 2}, parallelism_config: {parallelism_config_dp_replicate_size: 2}") ==
        std::pair(2, 2));
}

TEST_CASE("FSDP from accelerate") {
  const Fsdp plain = fsdp_of(by_accelerate);
  CHECK((plain.version == 1 && plain.wrap == WrapPolicy::none));
  CHECK((plain.ram_efficient_loading && plain.use_orig_params && plain.sync_module_states));

  CHECK(fsdp_of(by_accelerate + "fsdp_config: {fsdp_auto_wrap_policy: SIZE_BASED_WRAP}").min_num_params == 100'000'000);

  const ResolvedJob dead = resolved(by_accelerate + "fsdp_config: {fsdp_reshard_after_forward: SHARD_GRAD_OP}");
  CHECK(dead.job.parallelism.fsdp.sharding == FsdpSharding::full_shard);
  CHECK_THAT(notices_of(dead), Contains("fsdp_reshard_after_forward: reaches nothing"));

  const Fsdp replicated = fsdp_of(by_accelerate +
                                  "fsdp_config: {fsdp_version: 2, fsdp_reshard_after_forward: false}, "
                                  "parallelism_config: {parallelism_config_dp_replicate_size: 2}");
  CHECK(replicated.sharding == FsdpSharding::hybrid_shard_zero2);
  CHECK(replicated.state_dict_type == StateDictType::sharded);
}

TEST_CASE("FSDP from TrainingArguments") {
  CHECK(fsdp_of(by_arguments).version == 2);
  CHECK_THAT(notices_of(resolved("num_processes: 2, fsdp_config: {cpu_offload: true}")), Contains("turns FSDP on"));
  CHECK(fsdp_of(by_arguments + "versions: {transformers: 5.9.0}").version == 1);
  CHECK(fsdp_of(by_arguments + "versions: {transformers: 5.0.0}, fsdp_config: {version: 2}").sharding ==
        FsdpSharding::shard_grad_op);
  const Fsdp old = fsdp_of(mid_2024 + "fsdp: shard_grad_op offload, num_processes: 2");
  CHECK(
      (old.version == 1 && old.sharding == FsdpSharding::shard_grad_op && old.offload && old.wrap == WrapPolicy::none));
  CHECK_FALSE(fsdp_of(mid_2024 + by_arguments + "fsdp_config: {fsdp_offload_params: true}").offload);

  const std::string variable = by_arguments + "env: {ACCELERATE_USE_FSDP: 1, FSDP_CPU_RAM_EFFICIENT_LOADING: 1}, ";
  CHECK(fsdp_of(variable + "versions: {transformers: 4.40.0}").ram_efficient_loading);
  CHECK_FALSE(fsdp_of(variable + mid_2024).ram_efficient_loading);
  CHECK(conflicts_of(variable + mid_2024).ram_efficient_overwritten);
  CHECK(fsdp_of(variable + mid_2024 + "fsdp_config: {cpu_ram_efficient_loading: true}").ram_efficient_loading);
}

TEST_CASE("TrainingArguments overrules the launcher in either order, and a change overrules both") {
  const Value launcher =
      settings_of(by_accelerate + "fsdp_config: {fsdp_offload_params: true, fsdp_use_orig_params: false}");
  const Value recipe = settings_of("output_dir: x, fsdp: shard_grad_op");
  for (const bool launcher_first : {true, false}) {
    Request request = llama_request(mid_2024);
    request.add_document(launcher_first ? launcher : recipe, "first");
    request.add_document(launcher_first ? recipe : launcher, "second");
    Request merged;
    merged.add_settings(request.merged(), "merged");
    for (Request each : {request, merged}) {
      const Fsdp fsdp = resolved(each).job.parallelism.fsdp;
      CHECK((fsdp.offload && fsdp.use_orig_params && fsdp.sharding == FsdpSharding::shard_grad_op));
      each.add_settings(settings_of("fsdp_config: {offload_params: false, sharding_strategy: FULL_SHARD}"), "changes");
      const Fsdp changed = resolved(each).job.parallelism.fsdp;
      CHECK((!changed.offload && changed.sharding == FsdpSharding::full_shard));
    }
  }
}

TEST_CASE("DeepSpeed") {
  const Job job = job_of(
      "num_processes: 2, bf16: true, deepspeed: {bf16: {enabled: auto}, gradient_accumulation_steps: 4, "
      "zero_optimization: {stage: 3, reduce_bucket_size: auto, stage3_param_persistence_threshold: auto, "
      "offload_param: {device: cpu, pin_memory: true}}}");
  const Zero& zero = job.parallelism.zero;
  CHECK((uses_zero(job) && job.batch.accumulation == 4 && job.training.autocast == DType::bfloat16));
  CHECK((zero.reduce_bucket_size == 4096LL * 4096 && zero.param_persistence_threshold == 40960));
  CHECK((zero.offload_parameters && zero.pin_parameters && zero.overlap_comm && zero.init_partitioned));
  CHECK(job_of("distributed_type: DEEPSPEED").parallelism.zero.stage == 2);
  CHECK(job_of("deepspeed.zero_optimization.stage: 3").parallelism.zero.enabled);
  CHECK_THAT(notices_of(resolved("zero_stage: 3")), Contains("turns DeepSpeed on"));
  CHECK_FALSE(job_of("distributed_type: DEEPSPEED, deepspeed_config: {zero_stage: 3, zero3_init_flag: false}")
                  .parallelism.zero.init_partitioned);
  CHECK(job_of("distributed_type: MULTI_GPU, deepspeed_config: {zero_stage: 3}").parallelism.ddp.enabled);
  CHECK(conflicts_of("bf16: true, deepspeed: {fp16: {enabled: true}}").deepspeed_mismatches.at(0).trainer_key ==
        "fp16");
  CHECK_THROWS_WITH(job_of(by_arguments + "deepspeed: {zero_optimization: {stage: 2}}"),
                    Contains("conflicts with FSDP"));
}

TEST_CASE("What the real tools stop on is kept as a fact, and a near miss is not") {
  struct Case {
    bool Conflicts::*fact;
    std::string keys;
    std::string cure;
  };
  const std::vector<Case> cases = {
      {&Conflicts::fp16_and_bf16, "fp16: true, bf16: true", "fp16: false"},
      {&Conflicts::load_in_4bit_and_8bit, "load_in_4bit: true, load_in_8bit: true", "load_in_8bit: false"},
      {&Conflicts::sdpa_unsupported,
       "model: mistralai/Mistral-7B-v0.1, attn_implementation: sdpa, versions: {transformers: 4.36.2}",
       "attn_implementation: null"},
      {&Conflicts::chunked_loss_with_liger,
       "versions: {trl: 1.9.0}, trainer: sft, loss_type: chunked_nll, use_liger_kernel: true", "loss_type: null"},
      {&Conflicts::chunked_loss_with_head_adapter,
       "versions: {trl: 1.9.0}, trainer: sft, use_peft: true, lora_target_modules: [lm_head]", "loss_type: nll"},
      {&Conflicts::chunked_loss_too_new, mid_2024 + "trainer: sft, loss_type: chunked_nll", "versions: null"},
      {&Conflicts::peft_model_and_config, "trainer: sft, peft_in_script: true, passes_peft_config: true", mid_2024},
      {&Conflicts::device_map_distributed, "num_processes: 2, device_map: auto", "num_processes: 1"},
      {&Conflicts::quantized_on_first_card, "num_processes: 2, device_map: 0, load_in_4bit: true", "device_map: cuda"},
      {&Conflicts::device_map_with_zero3, "device_map: 0, deepspeed: {zero_optimization: {stage: 3}}", "zero_stage: 2"},
      {&Conflicts::too_few_cards, "node: g5.12xlarge, num_processes: 8, num_machines: 1", "num_processes: 4"},
      {&Conflicts::fsdp_without_launcher, "fsdp: full_shard", "launcher: torchrun"},
      {&Conflicts::fsdp2_too_new, by_arguments + "versions: {transformers: 5.17.0, torch: 2.5.1}", "fsdp_version: 1"},
      {&Conflicts::fsdp2_strategy_name,
       by_accelerate + "fsdp_config: {fsdp_version: 2, fsdp_reshard_after_forward: FULL_SHARD}",
       "fsdp_reshard_after_forward: true"},
      {&Conflicts::fsdp1_boolean_reshard, by_arguments + "fsdp_config: {version: 1, reshard_after_forward: true}",
       "fsdp_version: 2"},
      {&Conflicts::fsdp2_local_state_dict, by_arguments + "fsdp_config: {state_dict_type: LOCAL_STATE_DICT}",
       "fsdp_version: 1"},
      {&Conflicts::double_checkpointing,
       by_accelerate + "trainer: sft, fsdp_config: {fsdp_activation_checkpointing: true}",
       "gradient_checkpointing: false"},
      {&Conflicts::save_only_model_with_best_model,
       by_accelerate + "save_only_model: true, load_best_model_at_end: true", "distributed_type: MULTI_GPU"},
      {&Conflicts::save_only_model_with_sharded_state,
       by_accelerate + "versions: {transformers: 4.57.1}, save_only_model: true, fsdp_version: 2", "fsdp_version: 1"},
  };
  for (const Case& each : cases) {
    INFO(each.keys);
    Request request = llama_request(each.keys);
    CHECK(resolved(request).conflicts.*each.fact);
    request.add_settings(settings_of(each.cure), "cure");
    CHECK_FALSE(resolved(request).conflicts.*each.fact);
  }
  const ResolvedJob unsynced = resolved(by_accelerate + "fsdp_config: {fsdp_sync_module_states: false}");
  CHECK(unsynced.conflicts.ram_efficient_without_sync == RaisedBy::launcher);
  CHECK(unsynced.job.parallelism.fsdp.sync_module_states);
}

TEST_CASE("What changes memory and is not modelled is refused by name") {
  for (const std::string keys :
       {"torch_compile: true", "mixed_precision: fp8", "optim: galore_adamw", "trainer: ppo",
        "parallelism_config: {parallelism_config_pp_size: 2}", "attn_implementation: flash_attention_4",
        "peft_config: {bias: all}", "init_lora_weights: eva, use_peft: true", "optim_args: momentum=0.9, optim: sgd",
        "device_map: {lm_head: cpu}", "distributed_type: XLA",
        "offload_param_device: nvme, distributed_type: DEEPSPEED"}) {
    INFO(keys);
    CHECK_THROWS_AS(resolved(keys), Unsupported);
    CHECK_THROWS_WITH(resolved(keys), Contains("test:1: " + keys.substr(0, keys.find(':'))));
  }
  CHECK(resolved("torch_compile: false, dynamo_backend: NO, tp_size: 1, learning_rate: 1e-4, env: {HOME: x}")
            .notices.empty());
}

TEST_CASE("An unknown key reaches nothing, and is told the nearest") {
  const ResolvedJob result = resolved("tf16: true, max_seq_len: 3072, fsdp_config: {fsdp_ofload_params: true}");
  CHECK(result.job.batch.length == 1024);
  CHECK_THAT(notices_of(result), Contains("tf16") && Contains("'bf16'") && Contains("'max_seq_length'") &&
                                     Contains("'fsdp_offload_params'"));
}

TEST_CASE("A job too large to count is refused") {
  CHECK_THROWS_WITH(resolved(tiny_model("num_hidden_layers: 1000000000000")),
                    Contains("num_hidden_layers: past the limit"));
  CHECK_THROWS_WITH(resolved("max_length: 1e7, per_device_train_batch_size: 1e7"), Contains("tokens in a batch"));
  CHECK_THROWS_WITH(resolved("max_length: 1e7, per_device_train_batch_size: 1, attn_implementation: eager"),
                    Contains("attention scores"));
  CHECK_THROWS_WITH(resolved("compute_metrics: true, eval_rows: 1e9"), Contains("eval_rows"));
  CHECK(job_of("max_length: 1e6, per_device_train_batch_size: 1, gradient_accumulation_steps: 1e6, num_processes: 4096")
            .batch.length == 1'000'000);
}
