#include "input/file_kinds.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/text.h"
#include "input/foreign_tools.h"
#include "input/recipes/tool.h"
#include "input/request.h"

namespace memplan {
namespace {

bool has_any(const Value& document, std::string_view keys) {
  bool found = false;
  for_each_word(keys, ' ', [&](std::string_view key) { found = found || document.find(key) != nullptr; });
  return found;
}

LayerOptions tool_file(LayerOptions origin, Reader reader) {
  origin.reader = reader;
  origin.null_removes = false;
  return origin;
}

void add_under(std::string_view key, const Value& document, const LayerOptions& options, Request& request) {
  request.add_layer(Value::Object{{std::string(key), document}}, options);
}

void add_implied(const Value::Object& settings, LayerOptions origin, std::string why, Request& request) {
  origin.implied_by = std::move(why);
  request.add_layer(settings, origin);
}

bool is_named_for(std::string_view trainer, const Value& recipe, const std::string& source) {
  std::string names = std::filesystem::path(source).filename().string();
  const Value* run = recipe.find("output_dir");
  if (run != nullptr && run->get<std::string>() != nullptr) names += " " + *run->get<std::string>();
  return std::ranges::count(split(lowercase(names), " -_./"), trainer) > 0;
}

// The trainer whose config has these keys. Empty for plain TrainingArguments.
std::string_view trainer_of(const Value& recipe, const std::string& source) {
  if (has_any(recipe, "teacher_model_name_or_path") && !has_any(recipe, "lmbda seq_kd")) return "distillation";
  if (has_any(recipe, "num_generations use_vllm reward_funcs steps_per_generation generation_batch_size")) {
    return is_named_for("rloo", recipe, source) ? "rloo" : "grpo";
  }
  if (has_any(recipe, "desirable_weight undesirable_weight")) return "kto";
  if (has_any(recipe, "cpo_alpha simpo_gamma")) return "cpo";
  if (has_any(recipe, "center_rewards_coefficient")) return "reward";
  if (has_any(recipe, "precompute_ref_log_probs sync_ref_model f_divergence_type")) return "dpo";
  if (has_any(recipe, "generate_during_eval") && !has_any(recipe, "loss_type")) return "orpo";
  if (has_any(recipe, "beta max_prompt_length")) {
    // The preference trainers share these keys, so only the names of the file and the run can tell them apart.
    for (const std::string_view trainer : {"orpo", "cpo", "kto", "grpo", "rloo"}) {
      if (is_named_for(trainer, recipe, source)) return trainer;
    }
    return "dpo";
  }
  const bool of_sft = has_any(recipe,
                              "packing dataset_text_field dataset_kwargs dataset_mixer dataset_mixture max_seq_length "
                              "max_length padding_free assistant_only_loss completion_only_loss use_peft");
  return of_sft ? "sft" : "";
}

bool is_family_profile(const Value& document) {
  const Value* kind = document.find("kind");
  return kind != nullptr && (*kind == Value("family") || *kind == Value("learned_family")) &&
         has_any(document, "format");
}
void reject_family_profile(const Value& /*document*/, const LayerOptions& origin, Request& /*request*/) {
  throw InputError(place(origin.source, 0) + ": is a family's profile, and no job; name its folder with --profiles");
}

bool is_site(const Value& document) { return has_any(document, "memplan_site"); }
void read_site(const Value& document, const LayerOptions& origin, Request& request) {
  add_under("site", document, tool_file(origin, Reader::any), request);
}

bool is_adapter(const Value& document) { return has_any(document, "peft_type"); }
void read_adapter(const Value& document, const LayerOptions& origin, Request& request) {
  add_under("peft_config", document, tool_file(origin, Reader::any), request);
  if (const Value* base = document.find("base_model_name_or_path"); base != nullptr && !is_off(*base)) {
    add_implied({{"model", *base}}, origin, "the adapter's base model", request);
  }
}

bool is_quantization(const Value& document) { return has_any(document, "quant_method") && !has_any(document, "model"); }
void read_quantization(const Value& document, const LayerOptions& origin, Request& request) {
  add_under("quantization_config", document, tool_file(origin, Reader::any), request);
}

bool is_model(const Value& document) {
  return has_any(document, "model_type architectures") && !has_any(document, "model base_model model_name_or_path");
}
void read_model(const Value& document, const LayerOptions& origin, Request& request) {
  add_under("model", document, origin, request);
}

bool is_deepspeed(const Value& document) {
  return has_any(document, "zero_optimization train_micro_batch_size_per_gpu") && !has_any(document, "model");
}
void read_deepspeed(const Value& document, const LayerOptions& origin, Request& request) {
  add_under("deepspeed", document, tool_file(origin, Reader::any), request);
}

bool is_accelerate(const Value& document) { return has_any(document, "compute_environment"); }
void read_accelerate(const Value& document, const LayerOptions& origin, Request& request) {
  request.add_layer(document, tool_file(origin, Reader::launcher));
}

// Mostly keys of `fsdp_config`, of which one at least is no setting outside it.
bool is_fsdp_config(const Value& document) {
  const Value::Object& members = *document.get<Value::Object>();
  if (members.size() > limits::settings) return false;
  bool any_inner = false;
  for (const auto& [name, value] : members) {
    const KeyMeaning inner = meaning_of("fsdp_config." + name);
    const KeyMeaning outer = meaning_of(name);
    if (inner.setting != nullptr || inner.other != nullptr) {
      any_inner = true;
    } else if (outer.setting != nullptr || outer.other != nullptr || outer.holds_keys) {
      return false;
    }
  }
  return any_inner;
}
void read_fsdp_config(const Value& document, const LayerOptions& origin, Request& request) {
  add_under("fsdp_config", document, tool_file(origin, Reader::arguments), request);
  add_implied({{"fsdp", "full_shard auto_wrap"}}, origin, "an fsdp_config was given without `fsdp`", request);
}

bool is_recipe(const Value& document) {
  return has_any(document, "output_dir") ||
         (!has_any(document, "model") &&
          has_any(document,
                  "model_name_or_path learning_rate num_train_epochs dataset_name dataset_text_field packing beta"));
}

bool is_foreign(const Value& document) { return foreign_sign_in(document).has_value(); }
void refuse_foreign_document(const Value& document, const LayerOptions& origin, Request& request) {
  if (const auto sign = foreign_sign_in(document)) refuse_foreign(*sign, origin.source, request);
}

bool is_foreign_toml(const std::string& text, const std::filesystem::path& path) {
  return is_toml(text, path) && foreign_sign_in_toml(text);
}
void refuse_foreign_toml(const std::string& text, const std::filesystem::path& path, Request& request) {
  if (const auto sign = foreign_sign_in_toml(text)) refuse_foreign(*sign, path.string(), request);
}

const Tool* tool_of(const Value& document) {
  const std::span<const Tool* const> tools = known_tools();
  const auto found = std::ranges::find_if(tools, [&](const Tool* tool) { return tool->recognises(document); });
  return found != tools.end() ? *found : nullptr;
}
bool is_tool_file(const Value& document) { return tool_of(document) != nullptr; }
void read_tool_file(const Value& document, const LayerOptions& origin, Request& request) {
  request.add_recipe(*tool_of(document), document, origin);
}

struct DocumentKind {
  bool (*recognises)(const Value& document);
  void (*read)(const Value& document, const LayerOptions& origin, Request& request);
};

// The first that recognises a document reads it. What none does is a request.
constexpr std::array document_kinds = std::to_array<DocumentKind>({
    {is_family_profile, reject_family_profile},
    {is_kubernetes, read_kubernetes},
    {is_skypilot, read_skypilot},
    {is_site, read_site},
    {is_conda_environment, read_conda_environment},
    {is_adapter, read_adapter},
    {is_foreign, refuse_foreign_document},
    {is_tool_file, read_tool_file},
    {is_model, read_model},
    {is_quantization, read_quantization},
    {is_deepspeed, read_deepspeed},
    {is_accelerate, read_accelerate},
    {is_fsdp_config, read_fsdp_config},
    {is_recipe, read_recipe},
});

struct TextKind {
  bool (*recognises)(const std::string& text, const std::filesystem::path& path);
  void (*read)(const std::string& text, const std::filesystem::path& path, Request& request);
};

constexpr std::array text_kinds = std::to_array<TextKind>({
    {is_kubernetes_stream, read_kubernetes_stream},
    {is_foreign_toml, refuse_foreign_toml},
    {is_toml, read_pyproject},
    {is_shell_script, read_shell_script},
    {is_requirements, read_requirements},
});

}  // namespace

bool read_text_file(const std::string& text, const std::filesystem::path& path, Request& request) {
  for (const TextKind& kind : text_kinds) {
    if (!kind.recognises(text, path)) continue;
    kind.read(text, path, request);
    return true;
  }
  return false;
}

void read_document(const Value& document, const LayerOptions& origin, Request& request) {
  if (document.is_null()) throw InputError(place(origin.source, 0) + ": holds no settings");
  if (document.get<Value::Object>() == nullptr) {
    throw InputError(place(origin.source, document.line()) +
                     ": expected settings, as keys with values in JSON or YAML");
  }
  for (const DocumentKind& kind : document_kinds) {
    if (!kind.recognises(document)) continue;
    kind.read(document, origin, request);
    return;
  }
  request.add_layer(document, origin);
}

void read_recipe(const Value& recipe, const LayerOptions& origin, Request& request) {
  request.add_layer(recipe, tool_file(origin, Reader::arguments));
  if (const std::string_view trainer = trainer_of(recipe, origin.source); !trainer.empty()) {
    add_implied({{"trainer", trainer}}, origin, "the keys of " + place(origin.source, 0) + " are this trainer's",
                request);
  }
}

}  // namespace memplan
