#include <catch2/catch.hpp>
#include <limits>
#include <set>

#include "base/errors.h"
#include "base/json.h"
#include "base/nearest.h"
#include "base/text.h"
#include "input/settings.h"
#include "settings_support.h"

using namespace memplan;
using namespace memplan::testing;
using Catch::Contains;

namespace {

std::string merged_json(const Request& request) { return to_json(request.merged()); }

std::string merged_json(const std::string& keys) {
  Request request;
  request.add_settings(settings_of(keys), "test");
  return merged_json(request);
}

std::string merged_file(const std::string& content, const std::string& name = "file") {
  const ScratchFolder folder;
  Request request;
  request.add_file(folder.write(name, content));
  return merged_json(request);
}

std::string repeated(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

}  // namespace

TEST_CASE("a request knows which of its files is a scheduler's") {
  Request request;
  request.add_document(settings_of("max_length: 8"), "recipe.yaml");
  request.add_document(settings_of("resources: {accelerators: L4}, run: trl sft --bf16"), "task.yaml");
  CHECK(request.is_task_file("task.yaml"));
  CHECK_FALSE(request.is_task_file("recipe.yaml"));
}

TEST_CASE("JSON is read as people write it, with its lines") {
  const Value value =
      parse_json("// a\n{\"a\": [1, 2.5,], /* b\n */ \"b\": \"x//,]\",\n\"c\": True, \"d\": None,}", "f");
  CHECK(to_json(value) == R"({"a":[1,2.5],"b":"x//,]","c":true,"d":null})");
  CHECK(value.find("a")->line() == 2);
  CHECK(value.find("c")->line() == 4);
  CHECK_THROWS_WITH(parse_json("{\n\"a\": 1\n\"b\": 2}", "f"), Contains("f:3: not valid JSON"));
  CHECK_THROWS_AS(parse_json("", "f"), InputError);
}

TEST_CASE("JSON that is written reads back, whatever bytes its text held") {
  const Value value = Value::Object{{"k\"\\\n", Value::Array{"é\x01", 1.0, -3, Value::Object{}}}};
  CHECK(parse_json(to_json(value), "f") == value);
  CHECK(parse_json(to_json(value, 2), "f") == value);
  CHECK(to_json("a\xFF\xC0\x80\xED\xA0\x80\xE2\x82") == "\"a" + repeated("\xEF\xBF\xBD", 7) + "\"");
}

TEST_CASE("JSON is written with its keys in order, its numbers' types, and a fixed layout") {
  const Value value = Value::Object{{"z", Value::Array{2, 2.0, 1e-5, std::numeric_limits<double>::infinity()}},
                                    {"a", Value::Object{{"none", Value::Array{}}}}};
  CHECK(to_json(value) == R"({"z":[2,2.0,1e-05,null],"a":{"none":[]}})");
  CHECK(to_json(*value.find("a"), 2) == "{\n  \"none\": []\n}");
}

TEST_CASE("YAML's anchors, merges and scalars") {
  const Value value = parse_yaml("base: &b {x: 1, y: 1e-4}\nown:\n  x: '2'\n  <<: *b\nkind: NO\nempty:\n", "f");
  CHECK(to_json(*value.find("own")) == R"({"x":"2","y":0.0001})");
  CHECK(*value.find("kind") == Value("NO"));
  CHECK(value.find("empty")->is_null());
  CHECK(value.find("empty")->line() == 6);
  CHECK(merged_file("versions:\n  torch: 2.10\n") == R"({"versions":{"torch":"2.10"}})");
  CHECK_THROWS_WITH(parse_yaml("a: 1\nb: [\n", "f"), Contains("f:3: not valid YAML"));
  CHECK_THROWS_WITH(parse_yaml("a: &a [*a]", "f"), Contains("its own anchor"));
  CHECK_THROWS_WITH(parse_yaml("a: 1\n---\nb: 2", "f"), Contains("second YAML document"));
  CHECK_THROWS_WITH(parse_yaml("[a]: 1", "f"), Contains("plain text"));
}

TEST_CASE("A duplicate key is named") {
  CHECK_THROWS_WITH(parse_yaml("bf16: true\nbf16: false", "f"), Contains("f:2: duplicate key 'bf16'"));
  std::vector<std::string> warnings;
  CHECK(to_json(parse_json(R"({"a": 1, "a": 1})", "f", &warnings)) == R"({"a":1})");
  CHECK_THAT(warnings.at(0), Contains("duplicate key 'a'"));
}

TEST_CASE("Text past a limit is refused") {
  CHECK_THROWS_WITH(parse_json(repeated("[", 100), "f"), Contains("nested deeper"));
  CHECK_THROWS_WITH(parse_yaml(repeated("[", 100) + repeated("]", 100), "f"), Contains("nested deeper"));
  CHECK_THROWS_WITH(parse_yaml(std::string(limits::yaml_bytes + 1, ' '), "f"), Contains("larger than"));
  std::string laughs = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 40; ++i) {
    const std::string before = "*a" + std::to_string(i - 1);
    laughs += "a" + std::to_string(i) + ": &a" + std::to_string(i) + " [" + before + ", " + before + "]\n";
  }
  CHECK_THROWS_WITH(parse_yaml(laughs, "f"), Contains("limit"));
  CHECK_THROWS_WITH(parse_yaml("a: &a " + std::string(50'000, 'x') + "\nb: [" + repeated("*a,", 100) + "]", "f"),
                    Contains("aliases expand"));
}

TEST_CASE("Encodings and line ends change nothing") {
  const std::string clean = "bf16: true\nmax_length: 64\n";
  std::string little = "\xFF\xFE";
  std::string big = "\xFE\xFF";
  for (const char c : clean) {
    little += {c, '\0'};
    big += {'\0', c};
  }
  for (const std::string& text :
       {"\xEF\xBB\xBF" + clean, std::string("bf16: true\r\nmax_length: 64\r\n"), little, big}) {
    CHECK(merged_file(text) == R"({"bf16":true,"max_length":64})");
  }
  CHECK_THROWS_WITH(merged_file(std::string("PK\3\4\0\0", 6)), Contains("file:1: is not UTF-8 text"));
  CHECK(merged_file("```yaml\nbf16:\xC2\xA0true\n```\n") == R"({"bf16":true})");
  CHECK_THROWS_WITH(merged_file("env:\n\tA: 1\n"), Contains("file:2: not valid YAML: indent with spaces"));
  CHECK_THROWS_WITH(merged_file("# nothing\n"), Contains("holds no settings"));
  CHECK_THROWS_WITH(Request().add_file("no/such.yaml"), Contains("no/such.yaml: cannot be read"));
}

TEST_CASE("Values are taken in any usual form") {
  CHECK(merged_json("bf16: yes, fp16: 'False', tf32: 1") == R"({"bf16":true,"fp16":false,"tf32":true})");
  CHECK(merged_json("max_seq_length: '2e3', torch_dtype: torch.BFloat16") ==
        R"({"max_length":2000,"dtype":"bfloat16"})");
  CHECK(merged_json("gpu_memory: 1.5GiB, host_memory: 16 GB") ==
        R"({"gpu_memory":1610612736,"host_memory":16000000000})");
  CHECK(merged_json("save_strategy: false, dtype: '', optim: None") == R"({"save_strategy":"no"})");
  CHECK(merged_json("lora_modules_to_save: 'q, v'") == R"({"lora_modules_to_save":["q","v"]})");
  CHECK(merged_json("versions: {torch: 2.3.1+cu121}") == R"({"versions":{"torch":"2.3.1"}})");
  CHECK(merged_json("fsdp_config: {fsdp_sharding_strategy: 2}") ==
        R"({"fsdp_config":{"sharding_strategy":"SHARD_GRAD_OP"}})");
  CHECK(merged_json("model_init_kwargs: {quantization_config: {load_in_8bit: true}}") == R"({"load_in_8bit":true})");
}

TEST_CASE("A bad value names its file, line and key") {
  CHECK_THROWS_WITH(merged_file("bf16: true\nmax_length: -5\n"), Contains("file:2: max_length: expected at least 1"));
  CHECK_THROWS_WITH(merged_json("max_length: 1.5"), Contains("whole number"));
  CHECK_THROWS_WITH(merged_json("num_processes: 1e30"), Contains("limit"));
  CHECK_THROWS_WITH(merged_json("dtype: bfloat61"), Contains("did you mean 'bfloat16'"));
  CHECK_THROWS_WITH(merged_json("gpu_memory: 24 lb"), Contains("gpu_memory"));
  CHECK_THROWS_WITH(merged_json("env: 3"), Contains("expected an object"));
  CHECK_THROWS_WITH(Request().add_settings(parse_json(R"({"versions": {"torch": 2.10}})", "f"), "f"),
                    Contains("in quotes"));
}

TEST_CASE("Later layers override any spelling, objects merge, and null removes") {
  const Request base = llama_request(
      "max_seq_length: 64, fsdp_config: {fsdp_offload_params: true, fsdp_version: 2}, torch_compile: true");
  Request changed = base;
  changed.add_settings(
      settings_of("max_length: 32, fsdp_config: {offload_params: false}, model: null, torch_compile: null"), "changes");
  CHECK(merged_json(changed) == R"({"fsdp_config":{"version":2,"offload_params":false},"max_length":32})");
  changed.add_settings(settings_of("fsdp_config: null, model_max_length: null"), "changes");
  CHECK(merged_json(changed) == "{}");
  CHECK(*base.merged().find("max_length") == Value(64));
}

TEST_CASE("Null in a whole TrainingArguments removes nothing") {
  Request request = llama_request("distributed_type: FSDP, num_processes: 2, fsdp_config: {fsdp_version: 2}");
  request.add_settings(settings_of("output_dir: null, fsdp: [], fsdp_config: null, deepspeed: null, hub_token: x"),
                       "args");
  const ResolvedJob result = resolved(request);
  CHECK(result.job.parallelism.fsdp.version == 2);
  CHECK(result.notices.empty());
  CHECK(request.merged().find("hub_token") == nullptr);
}

TEST_CASE("Two spellings that disagree are named, and memplan's own wins") {
  for (const char* keys : {"max_length: 32, max_seq_length: 64", "max_seq_length: 64, max_length: 32"}) {
    const ResolvedJob result = resolved(keys);
    CHECK(result.job.batch.length == 32);
    CHECK_THAT(notices_of(result), Contains("max_seq_length conflicts with 'max_length'"));
  }
}

TEST_CASE("Changes can be put in the request's own spelling") {
  const Value changes =
      settings_of("max_length: 32, fsdp_config: {offload_params: true, cpu_ram_efficient_loading: true}");
  CHECK(to_json(llama_request("max_seq_length: 64, distributed_type: FSDP").respelled(changes)) ==
        R"({"max_seq_length":32,"fsdp_config":{"fsdp_offload_params":true,"fsdp_cpu_ram_efficient_loading":true}})");
  CHECK(to_json(llama_request("fsdp: full_shard").respelled(changes)) ==
        R"({"max_length":32,"fsdp":"full_shard offload","fsdp_config":{"cpu_ram_efficient_loading":true}})");
}

TEST_CASE("accelerate's DeepSpeed keys stay accelerate's when merged") {
  CHECK(merged_json("distributed_type: DEEPSPEED, deepspeed_config: {gradient_accumulation_steps: 2}") ==
        R"({"distributed_type":"DEEPSPEED","deepspeed_config":{"gradient_accumulation_steps":2}})");
}

TEST_CASE("Flags") {
  Request request;
  request.add_flag("load-in-4bit", "");
  request.add_flag("versions", "torch=2.3.1,trl=0.9.4");
  request.add_flag("gradient_checkpointing_kwargs", R"({"use_reentrant": false})");
  CHECK(merged_json(request) == R"({"load_in_4bit":true,"versions":{"torch":"2.3.1","trl":"0.9.4"},)"
                                R"("gradient_checkpointing_kwargs":{"use_reentrant":false}})");
  CHECK_THROWS_WITH(request.add_flag("max_lenght", "1"), Contains("did you mean 'max_length'"));
  CHECK_THROWS_WITH(request.add_flag("max_length", ""), Contains("needs a value"));
}

TEST_CASE("Files are recognised by their content") {
  CHECK(merged_file(R"({"model_type": "llama"})") == R"({"model":{"model_type":"llama"}})");
  CHECK(merged_file(R"({"zero_optimization": {"stage": 3}})") == R"({"deepspeed":{"zero_optimization":{"stage":3}}})");
  CHECK(merged_file(R"({"memplan_site": 1, "nccl": 5})") == R"({"site":{"memplan_site":1,"nccl":5}})");
  CHECK(merged_file(R"({"forward_prefetch": "true"})") ==
        R"({"fsdp_config":{"forward_prefetch":true},"fsdp":["full_shard","auto_wrap"]})");
  CHECK(merged_file(R"({"peft_type": "LORA", "r": 4, "bias": "none", "base_model_name_or_path": "a/b"})") ==
        R"({"use_peft":true,"lora_dropout":0.0,"lora_r":4,"model":"a/b"})");
  CHECK(merged_file(
            "# pins\nnumpy>=1\nTorch==2.3.1+cu121 ; python_version>'3'\nflash-attn[x] == 2.5.9.post1\ntrl>=0.9\n") ==
        R"({"versions":{"torch":"2.3.1","flash_attn":"2.5.9"}})");
  CHECK(merged_file("Package Version\n------- -------\npeft    0.11.1\n") == R"({"versions":{"peft":"0.11.1"}})");
  CHECK(merged_file("output_dir: out\npacking: true\n") == R"({"packing":true,"trainer":"sft"})");
  CHECK(merged_file("output_dir: out\nbeta: 0.1\n") == R"({"beta":0.1,"trainer":"dpo"})");
  CHECK(merged_file("output_dir: runs/a-orpo\nbeta: 0.1\n") == R"({"beta":0.1,"trainer":"orpo"})");
  CHECK(merged_file("output_dir: out\nbeta: 0.1\ntrainer: kto\n") == R"({"beta":0.1,"trainer":"kto"})");
  CHECK_THROWS_WITH(merged_file(R"({"memplan_site": 2})"), Contains("memplan_site"));
}

TEST_CASE("A file that is named is read from beside the one that names it, or replaced by a later one") {
  const ScratchFolder folder;
  Request request = llama_request();
  request.add_file(folder.write("a.yaml", "deepspeed: zero.json\n"));
  CHECK_THROWS_WITH(resolved(request), Contains("a.yaml:1: deepspeed: there is no file 'zero.json'"));
  request.add_file(folder.write("zero.json", "{\"zero_optimization\":\n{\"stage\": 3}}"));
  CHECK(resolved(request).job.parallelism.zero.stage == 3);

  Request named = llama_request();
  named.add_file(folder.write("a.yaml", "deepspeed: zero.json\n"));
  const Provenance stage = resolved(named).given.back();
  CHECK_THAT(place(stage.source, stage.line), Catch::EndsWith("zero.json:2"));
}

TEST_CASE("No name is declared twice, and each finds its own row") {
  std::set<std::string_view> seen;
  for (const Setting& setting : declared_settings) {
    const auto check = [&](std::string_view name) {
      INFO(name);
      CHECK((seen.insert(name).second && meaning_of(name).setting == &setting));
    };
    check(setting.name);
    for_each_word(setting.spellings, ' ', check);
    CHECK(default_of(setting).is_null() == setting.fallback.empty());
  }
  for (const OtherKeys& keys : other_keys()) {
    for_each_word(keys.names, ' ', [&](std::string_view name) {
      INFO(name);
      CHECK((seen.insert(name).second && meaning_of(name).other == &keys));
    });
  }
}

TEST_CASE("The nearest word") {
  const std::vector<std::string> words = {"meta/Llama-3-8B", "A100", "A40"};
  CHECK(nearest("a04", words) == "A40");
  CHECK(nearest("llama-3-8b", words) == "meta/Llama-3-8B");
  CHECK(did_you_mean("zzzzzz", words).empty());
}
