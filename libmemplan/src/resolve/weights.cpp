// How the model is loaded: its dtype, its quantization and its vocabulary.
#include <fmt/core.h>

#include <algorithm>

#include "base/errors.h"
#include "base/json.h"
#include "base/text.h"
#include "resolve/resolver.h"
#include "spec/behaviour/defaults.h"
#include "spec/behaviour/loading.h"
#include "spec/behaviour/methods.h"

namespace memplan {
namespace {

bool trl_loads_model(const Resolver& resolver) {
  return resolver.uses_trl() && !resolver.settings.flag("model_in_script") &&
         !resolver.settings.flag("peft_in_script") && !resolver.job.weights.prepare_for_kbit;
}

DType loaded_dtype(Resolver& resolver) {
  const Job& job = resolver.job;
  const DType stored = job.architecture.checkpoint_dtype.value_or(DType::float32);
  if (job.weights.from_config) return stored;
  if (resolver.settings.has("dtype")) {
    const std::string_view name = resolver.settings.text("dtype");
    return name == "auto" ? stored : dtype_named(name);
  }
  const auto assumed = [&](DType dtype, const char* why) {
    resolver.assume("dtype", name_of(dtype), why);
    return dtype;
  };
  const bool trl_loads = trl_loads_model(resolver);
  if (trl_loads && trl_loads_float32(job.stack)) {
    return assumed(DType::float32, "no dtype was given, and TRL then loads float32 whatever the checkpoint holds");
  }
  if (loads_checkpoint_dtype_by_default(job.stack) || (trl_loads && trl_loads_checkpoint_dtype(job.stack))) {
    return assumed(stored, "no dtype was given, so the checkpoint's is loaded");
  }
  const Quantization method = job.weights.quantization;
  if (uses_bitsandbytes(job.weights) || method == Quantization::gptq || method == Quantization::awq) {
    return assumed(DType::float16, "no dtype was given, and this transformers then loads a quantized model in float16");
  }
  if (method == Quantization::mxfp4 || job.weights.dequantized_from == Quantization::mxfp4)
    return assumed(DType::bfloat16, "no dtype was given, and MXFP4 then takes bfloat16");
  return assumed(DType::float32, "no dtype was given, and this transformers then loads float32");
}

void read_bitsandbytes(const Settings& settings, Weights& weights) {
  weights.quantization = settings.flag("load_in_4bit") ? Quantization::bnb4 : Quantization::bnb8;
  weights.unquantized_modules = settings.words("llm_int8_skip_modules");
  if (weights.quantization != Quantization::bnb4) return;
  weights.double_quant = settings.flag("bnb_4bit_use_double_quant");
  if (settings.has("bnb_4bit_compute_dtype"))
    weights.compute_dtype = dtype_named(settings.text("bnb_4bit_compute_dtype"));
  if (settings.has("bnb_4bit_quant_storage"))
    weights.storage_dtype = dtype_named(settings.text("bnb_4bit_quant_storage"));
}

// A compute dtype that is left out tells that TRL, and not the script, builds the BitsAndBytesConfig.
void assume_4bit_dtypes(Resolver& resolver) {
  Weights& weights = resolver.job.weights;
  const bool by_trl = resolver.uses_trl() && !resolver.settings.has("bnb_4bit_compute_dtype");
  if (!resolver.settings.has("bnb_4bit_compute_dtype")) {
    if (by_trl) weights.compute_dtype = weights.dtype;
    resolver.assume("bnb_4bit_compute_dtype", name_of(weights.compute_dtype),
                    by_trl ? "TRL takes the model's dtype" : "BitsAndBytesConfig's default");
  }
  if (!resolver.settings.has("bnb_4bit_quant_storage")) {
    const bool copied = by_trl && resolver.settings.has("dtype") && trl_stores_4bit_in_model_dtype(resolver.stack);
    if (copied) weights.storage_dtype = weights.dtype;
    resolver.assume("bnb_4bit_quant_storage", name_of(weights.storage_dtype),
                    copied ? "this TRL takes the model's dtype" : "BitsAndBytesConfig's default");
  }
  resolver.assume_default("bnb_4bit_use_double_quant", "BitsAndBytesConfig's default");
}

std::int64_t stored_integer(const Resolver& resolver, const Value* value, std::string_view key, std::int64_t fallback,
                            std::int64_t most) {
  if (value == nullptr || value->is_null()) return fallback;
  const auto* integer = value->get<std::int64_t>();
  const bool whole_rows = key == "group_size" && *value == Value(-1);
  if (integer == nullptr || (*integer < 1 && !whole_rows) || *integer > most) {
    resolver.reject("model", fmt::format("quantization_config.{} cannot be {}", key, quote(to_json(*value))));
  }
  return *integer;
}

void read_stored_quantization(Resolver& resolver, const Value& stored) {
  Weights& weights = resolver.job.weights;
  weights.prequantized = true;
  const Value* named = stored.find("quant_method");
  const std::string method =
      named != nullptr && named->get<std::string>() != nullptr ? lowercase(*named->get<std::string>()) : "bitsandbytes";
  if (method == "bitsandbytes") {
    Request request(resolver.settings.environment());
    request.add_layer(stored, {"the model's quantization_config"});
    const Settings settings(request);
    if (!settings.flag("load_in_4bit") && !settings.flag("load_in_8bit")) {
      resolver.reject("model", "its quantization_config names no method, and neither 4 nor 8 bits");
    }
    read_bitsandbytes(settings, weights);
    return;
  }
  const auto known = look_up<Quantization>(method, {{"gptq", Quantization::gptq},
                                                    {"awq", Quantization::awq},
                                                    {"fp8", Quantization::fp8},
                                                    {"mxfp4", Quantization::mxfp4}});
  if (!known) return resolver.refuse("model", "a checkpoint quantized by " + quote(method));
  weights.quantization = *known;
  if (const Value* skipped = stored.find("modules_to_not_convert")) weights.unquantized_modules = words_in(*skipped);
  for (const char* key : {"modules_in_block_to_quantize", "dynamic"}) {
    const Value* chosen = stored.find(key);
    if (chosen != nullptr && !is_off(*chosen)) resolver.refuse("model", fmt::format("quantization_config.{}", key));
  }
  if (*known == Quantization::fp8) {
    const Value* block = stored.find("weight_block_size");
    const auto* edges = block != nullptr ? block->get<Value::Array>() : nullptr;
    weights.bits = 8;
    weights.group_size = stored_integer(resolver, edges != nullptr && !edges->empty() ? edges->data() : block,
                                        "weight_block_size", 128, limits::width);
  } else if (*known != Quantization::mxfp4) {
    weights.bits = static_cast<int>(stored_integer(resolver, stored.find("bits"), "bits", 4, 8));
    weights.group_size = stored_integer(resolver, stored.find("group_size"), "group_size", 128, limits::width);
  }
}

// What from_pretrained does with the checkpoint's format, which may depend on packages that a request does not name.
void follow_stored_format(Resolver& resolver) {
  Job& job = resolver.job;
  Weights& weights = job.weights;
  const Quantization method = weights.quantization;
  const int capability = job.hardware.card.compute_capability;
  bool dequantizes = false;
  if (method == Quantization::mxfp4) {
    if (!job.architecture.checkpoint_dtype) job.architecture.checkpoint_dtype = DType::bfloat16;
    dequantizes = capability < 75 ||
                  resolver.given_or("dequantize", true, "without the `kernels` package, MXFP4 is widened at load");
  } else if (method == Quantization::fp8 && dequantizes_fp8(job.stack)) {
    const bool by_trl = trl_loads_model(resolver) && trl_dequantizes_checkpoints(job.stack);
    dequantizes = capability < 89 || resolver.given_or("dequantize", by_trl,
                                                       by_trl ? "TRL asks for it" : "FineGrainedFP8Config's default");
  } else if (resolver.settings.given<bool>("dequantize").value_or(false)) {
    resolver.reaches_nothing(resolver.settings.find("dequantize"), "it is for MXFP4, and for FP8 from transformers 5");
  }
  if (method == Quantization::gptq || method == Quantization::awq) {
    resolver.assume("quantization_config.backend", method == Quantization::gptq ? "triton" : "gemm_triton",
                    "GPTQModel's trainable layer, which dequantizes the weight for each product");
  }
  if (!dequantizes) return;
  weights.dequantized_from = method;
  weights.quantization = Quantization::none;
  weights.prequantized = false;
}

void refuse_skipping_by_expression(Resolver& resolver) {
  const Weights& weights = resolver.job.weights;
  for (const std::string& name : weights.unquantized_modules) {
    if (name.find_first_of("|()[]\\^$+?") == std::string::npos) continue;
    resolver.refuse(weights.prequantized ? Key("model") : Key("llm_int8_skip_modules"),
                    "leaving modules unquantized by the regular expression " + quote(name));
  }
}

void resolve_resizing(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  Job& job = resolver.job;
  const std::int64_t stored = job.architecture.vocab_size;
  std::optional<std::int64_t> rows = settings.given<std::int64_t>("resize_token_embeddings");
  if (!rows && (settings.text("resize_token_embeddings") == "grow" || clones_chat_template(resolver))) {
    rows = resolver.assume("resize_token_embeddings", stored + 1, "the tokenizer is not read, so one token is added");
  }
  if (!rows || rows == stored) return;
  job.architecture.vocab_size = *rows;
  job.weights.resizing = {
      stored, has_mean_resizing(job.stack) && resolver.given_or("mean_resizing", true, "transformers' default")};
}

}  // namespace

DType dtype_named(std::string_view name) {
  for (const DType dtype : {DType::bfloat16, DType::float16, DType::uint8, DType::int8}) {
    if (name == name_of(dtype)) return dtype;
  }
  return DType::float32;
}

bool clones_chat_template(const Resolver& resolver) {
  const std::string_view path = resolver.settings.text("chat_template_path");
  return resolver.uses_trl() && !path.empty() && !path.ends_with(".jinja") && !path.ends_with(".j2");
}

void resolve_weights(Resolver& resolver, const Value& stored_quantization) {
  const Settings& settings = resolver.settings;
  Weights& weights = resolver.job.weights;
  weights.prepare_for_kbit = settings.flag("prepare_model_for_kbit_training");
  weights.upcast_trained = settings.flag("upcast_trainable");
  weights.upcast_norms = settings.flag("upcast_layernorm");
  weights.trained_patterns = settings.words("trainable_modules");
  const bool asked = settings.flag("load_in_4bit") || settings.flag("load_in_8bit");
  resolver.conflicts.load_in_4bit_and_8bit = settings.flag("load_in_4bit") && settings.flag("load_in_8bit");
  if (!is_off(stored_quantization)) {
    read_stored_quantization(resolver, stored_quantization);
    const Key key = settings.flag("load_in_4bit") ? Key("load_in_4bit") : Key("load_in_8bit");
    if (asked && !uses_bitsandbytes(weights)) resolver.refuse(key, "quantizing a checkpoint that is already quantized");
  } else if (asked) {
    read_bitsandbytes(settings, weights);
  }
  if (settings.flag("gptq") && weights.quantization != Quantization::gptq) {
    resolver.reject("gptq", "the model is no GPTQ checkpoint, which this key requires");
  }
  refuse_skipping_by_expression(resolver);
  weights.from_config = settings.flag("reinit_weights");
  if (weights.from_config && weights.quantization != Quantization::none)
    resolver.refuse("reinit_weights", "a quantized model with new weights");
  follow_stored_format(resolver);
  resolve_resizing(resolver);
  weights.dtype = loaded_dtype(resolver);
  if (weights.quantization == Quantization::awq && weights.dtype == DType::bfloat16 &&
      awq_replaces_bf16(resolver.stack)) {
    weights.dtype = DType::float16;
    resolver.notice("awq-loads-float16",
                    "AWQ's kernels have no bfloat16, so transformers loads this model in float16.");
  }
  if (weights.quantization == Quantization::bnb4 && !weights.prequantized) assume_4bit_dtypes(resolver);
  weights.quantizes_experts = settings.flag("quantize_moe_experts") && uses_bitsandbytes(weights);
  if (weights.quantizes_experts && weights.prequantized)
    resolver.refuse("quantize_moe_experts", "quantizing the experts of a checkpoint that is stored quantized");
  weights.loads_ahead = loads_ahead_of_quantizing(resolver.stack) && !settings.flag("env.HF_DEACTIVATE_ASYNC_LOAD");
  weights.low_cpu_mem_usage = settings.flag("low_cpu_mem_usage") || weights.quantization != Quantization::none;
}

}  // namespace memplan
