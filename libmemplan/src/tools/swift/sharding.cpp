// ms-swift's `deepspeed` and `fsdp`, with the presets of its config/ folder.
#include "base/json.h"
#include "base/text.h"
#include "input/document.h"
#include "input/recipes/translation.h"
#include "tools/swift/swift.h"

namespace memplan {
namespace {

Value swift_fsdp_config(const Translation& in) {
  const Value& given = in.recipe.find("fsdp")->value;
  if (given.get<Value::Array>() != nullptr || in.has("swift_version")) {  // as a run, or memplan, has written it out
    const Value config = swift_object(in, "fsdp_config");
    return Value::Object{{"fsdp", given}, {"fsdp_config", config.is_null() ? Value(Value::Object{}) : config}};
  }
  const std::string name = plain_text(given);
  if (name == "fsdp2") {
    return Value::Object{{"fsdp_config", Value::Object{{"reshard_after_forward", true},
                                                       {"auto_wrap_policy", "TRANSFORMER_BASED_WRAP"},
                                                       {"cpu_ram_efficient_loading", true},
                                                       {"state_dict_type", "SHARDED_STATE_DICT"},
                                                       {"activation_checkpointing", true}}}};
  }
  if (Value object = swift_object(in, "fsdp"); !object.is_null()) return object;
  const std::filesystem::path path = locate(name, in.recipe.folder, in.environment);
  if (!in.environment.is_file(path)) in.reject("fsdp", quote(name) + " is not `fsdp2`, JSON or a file");
  return parse_json(in.environment.read_text(path), path.string());
}

// Returns whether FSDP does the checkpointing.
bool read_swift_fsdp(Translation& in) {
  if (!in.is_on("fsdp")) return false;
  const RecipeKey& key = *in.recipe.find("fsdp");
  const Value file = swift_fsdp_config(in);
  in.imply("env.ACCELERATE_USE_FSDP", true, " sets it before it loads the model");
  const Value* options = file.find("fsdp");
  in.give("fsdp", options != nullptr ? *options : Value("full_shard auto_wrap"), key, Reader::arguments);
  Value config = file.find("fsdp_config") != nullptr ? *file.find("fsdp_config") : Value(Value::Object{});
  if (config.find("fsdp_version") == nullptr) config["fsdp_version"] = 2;
  if (!is_off(config["activation_cpu_offload"])) in.refuse("fsdp", "`activation_cpu_offload`");
  std::erase_if(*config.get<Value::Object>(), [](const auto& each) { return each.first == "activation_cpu_offload"; });
  in.give("fsdp_config", config, key, Reader::arguments);
  return !is_off(config["activation_checkpointing"]);
}

}  // namespace

Value swift_deepspeed_config(const Translation& in) {
  if (!in.has("deepspeed")) return {};
  const std::string name = plain_text(in.recipe.find("deepspeed")->value);
  if (!is_listed(name, swift_zero_presets)) return swift_object(in, "deepspeed");
  const int stage = name[4] - '0';
  Value zero = Value::Object{{"stage", stage}, {"overlap_comm", false}};
  if (stage == 3) {
    zero["reduce_bucket_size"] = "auto";
    zero["stage3_prefetch_bucket_size"] = "auto";
    zero["stage3_param_persistence_threshold"] = "auto";
    zero["stage3_gather_16bit_weights_on_model_save"] = true;
  } else {
    zero["reduce_bucket_size"] = 200'000'000;
    zero["allgather_bucket_size"] = 200'000'000;
  }
  if (name.ends_with("offload")) {
    const Value on_host = Value::Object{{"device", "cpu"}, {"pin_memory", true}};
    zero["offload_optimizer"] = on_host;
    if (stage == 3) zero["offload_param"] = on_host;
  }
  return Value::Object{{"zero_optimization", zero}, {"gradient_clipping", "auto"}};
}

void read_swift_sharding(Translation& in) {
  if (read_swift_fsdp(in)) return in.imply("gradient_checkpointing", false, " leaves the checkpointing to FSDP");
  in.derive("gradient_checkpointing", in.flag("gradient_checkpointing", true), "gradient_checkpointing");
}

}  // namespace memplan
