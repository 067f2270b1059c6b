#include "families/learned/family.h"

#include <algorithm>

#include "base/limits.h"
#include "base/work.h"
#include "families/family_file.h"
#include "families/learned/model.h"
#include "families/learned/modules.h"
#include "families/learned/operations.h"
#include "families/reading/llama_like.h"
#include "spec/linear_attention.h"
#include "spec/mixture.h"
#include "spec/tower.h"

namespace memplan::learned {
namespace {

constexpr std::int64_t any_length = 1 << 17;  // for a model that states no longest row

// Goes through all of a model's modules, for the figures that the checks and the plans ask of an architecture.
class Survey {
 public:
  Survey(const Model& model, Architecture& architecture)
      : model_(model), profile_(model.profile()), found_(architecture) {}

  // Returns how many parameters lie at or below it.
  std::int64_t visit(const Pattern& pattern, Scope scope) {
    pace<modules_in_a_stint>(++modules_);
    if (modules_ > limits::learned_modules) model_.refuse("so many modules");
    const Form& form = model_.form_of(pattern, scope);
    const std::int64_t before = parameters_;
    for (const Weight& weight : form.parameters) count(model_.shape(weight.sizes, scope).numel());
    for (const Weight& buffer : form.buffers) {
      const Shape shape = model_.shape(std::span(buffer.sizes).subspan(1), scope);
      if (shape.rank() == 2 && buffer.name.ends_with("positions")) tables_of_positions.push_back(shape[0]);
    }
    note(pattern, form, scope);
    if (form.count) {
      const std::int64_t items = model_.count(*form.count, scope, limits::layers);
      if (pattern.path == profile_.layers) found_.layers = static_cast<int>(items);
      const Pattern* item = items > 0 ? &profile_.pattern(pattern.below("*")) : nullptr;
      for (scope.layer = 0; scope.layer < items; ++scope.layer) visit(*item, scope);
    }
    for (const std::string& child : form.children) visit(profile_.pattern(pattern.below(child)), scope);
    if (std::ranges::count(profile_.towers, pattern.path) > 0) add_tower(pattern.path, parameters_ - before);
    return parameters_ - before;
  }

  std::optional<MixtureOfExperts> mixture;
  std::vector<std::int64_t> tables_of_positions;  // their rows

 private:
  void count(std::int64_t parameters) {
    parameters_ += parameters;
    if (parameters_ > limits::learned_parameters) model_.refuse("so many parameters");
  }

  void note(const Pattern& pattern, const Form& form, const Scope& scope) {
    if (form.kind == Kind::experts) {
      const FusedExperts::Layout layout = model_.experts(form, scope);
      mixture = {.kind = layout.transposed ? MixtureKind::gpt_oss : MixtureKind::qwen,
                 .experts = layout.experts,
                 .width = layout.width};
    }
    if (form.kind != Kind::linear && form.kind != Kind::embedding) return;
    const Shape weight = form.parameters.empty() ? Shape() : model_.shape(form.parameters[0].sizes, scope);
    if (weight.rank() != 2 || form.parameters.size() > (form.kind == Kind::linear ? 2U : 1U)) {
      model_.refuse(pattern.path + " with these parameters");
    }
    if (pattern.path == profile_.embedding) found_.hidden_size = weight[1];
    const bool of_positions = pattern.path.find("position") != std::string::npos || pattern.path.ends_with("wpe");
    if (form.kind == Kind::embedding && of_positions) tables_of_positions.push_back(weight[0]);
    if (pattern.path == profile_.head) found_.vocab_size = weight[0];
    if (pattern.path.starts_with(profile_.layers))
      found_.intermediate_size = std::max(found_.intermediate_size, weight[0]);
  }

  // Its modules are built from the profile. This says only that it is there, and what leaving it out saves.
  void add_tower(const std::string& path, std::int64_t parameters) {
    found_.towers.push_back(std::make_shared<const Tower>(Tower{Part{path, "", {}, {{"weight", Shape{parameters}}}}}));
  }

  const Model& model_;
  const Profile& profile_;
  Architecture& found_;
  std::size_t modules_ = 0;
  std::int64_t parameters_ = 0;
};

bool has_op(const Profile& profile, std::string_view name) {
  return std::ranges::any_of(profile.programs, [&](const Program& program) { return program.has(name); });
}

void add_mixture(const Model& model, MixtureOfExperts mixture, Architecture& architecture) {
  const Profile& profile = model.profile();
  const std::vector<std::string>& names = profile.experts_stored_as;
  const auto number = profile.numbers.find("active_experts");
  mixture.active = number != profile.numbers.end() ? model.count(number->second, model.scope(), limits::experts) : 1;
  mixture.once_modules = !names.empty();
  if (names.size() > 1) mixture.names = {names.front(), names[names.size() - 2], names.back()};
  mixture.peft_knows_old_names = profile.peft_knows_old_names;
  mixture.has_router_loss =
      std::ranges::any_of(profile.patterns, [](const auto& each) { return !each.second.router_result.empty(); });
  mixture.weighs_router_loss = mixture.has_router_loss;
  const auto asked = profile.numbers.find("router_loss");
  mixture.asks_for_router_loss = asked != profile.numbers.end() && asked->second.holds(model.scope());
  architecture.mixture = std::make_shared<const MixtureOfExperts>(std::move(mixture));
}

void add_numbers(const Model& model, Architecture& architecture) {
  const auto number = [&](std::string_view name, double fallback, double most) {
    const auto found = model.profile().numbers.find(name);
    const Term term = found != model.profile().numbers.end() ? found->second(model.scope()) : Term();
    return term.kind == Term::Kind::number && term.number >= 0 ? std::min(term.number, most) : fallback;
  };
  const auto size = [&](std::string_view name, std::int64_t fallback, std::int64_t most) {
    return std::max<std::int64_t>(
        static_cast<std::int64_t>(number(name, static_cast<double>(fallback), static_cast<double>(most))), 1);
  };
  architecture.heads = size("heads", 1, most::heads);
  architecture.kv_heads = size("kv_heads", architecture.heads, most::heads);
  architecture.head_dim =
      size("head_dim", architecture.heads > 1 ? architecture.hidden_size / architecture.heads : 1, most::head_dim);
  architecture.max_positions = size("max_positions", any_length, most::positions);
  architecture.attention_dropout = number("attention_dropout", 0, 1);
  architecture.use_cache = number("use_cache", 1, 1) > 0;
}

Architecture read_architecture(const std::shared_ptr<const Profile>& profile, bool has_sdpa,
                               const ConfigReader& config) {
  const auto model = std::make_shared<const Model>(profile, config);
  Architecture architecture{.supports_flash = profile->flash,
                            .has_tensor_parallel_plan = profile->tensor_parallel_plan,
                            .other_layer_classes = profile->other_layer_classes,
                            .default_lora_targets = profile->lora_targets};
  Survey survey(*model, architecture);
  Scope scope = model->scope();
  scope.attention = has_sdpa ? "sdpa" : "eager";
  survey.visit(profile->pattern(""), scope);
  if (architecture.layers == 0 || architecture.hidden_size == 0 || architecture.vocab_size == 0 ||
      !profile->layers.starts_with(profile->decoder + '.')) {
    model->refuse("a model without layers, embedding and head");
  }
  architecture.paths = {.decoder = profile->decoder,
                        .layers = std::string_view(profile->layers).substr(profile->decoder.size() + 1),
                        .head = profile->head};
  architecture.details = model;
  architecture.learned = {profile->transformers, profile->checkpointing, false, profile->lora_rejects};
  architecture.sliding_layers.assign(static_cast<std::size_t>(architecture.layers), false);
  architecture.tied_embeddings = profile->tied.holds(scope) && !profile->ties.empty();
  architecture.auto_class_drops_towers = profile->auto_class_drops_towers && !profile->towers.empty();
  add_numbers(*model, architecture);
  // Some families keep a few more rows than positions.
  architecture.learned->has_table_of_positions = std::ranges::any_of(
      survey.tables_of_positions,
      [&](std::int64_t rows) { return rows >= architecture.max_positions && rows <= architecture.max_positions + 4; });
  if (survey.mixture) add_mixture(*model, *survey.mixture, architecture);
  if (has_op(*profile, "conv1d")) architecture.linear_attention = std::make_shared<const LinearAttention>();
  if (has_op(*profile, "cos")) architecture.rotary_width = architecture.head_dim;
  if (!has_op(*profile, "pow")) architecture.norm = NormKind::layer;
  architecture.softcaps_logits = std::ranges::any_of(profile->pattern("").cases, [&](const Case& each) {
    return each.when.holds(scope) && profile->programs[each.program].has("tanh");
  });
  return architecture;
}

}  // namespace
}  // namespace memplan::learned

namespace memplan {

Family read_learned_family(const Fields& fields) {
  fields.allow({"format",
                "kind",
                "name",
                "note",
                "transformers",
                "first_transformers",
                "layer_class",
                "other_layer_classes",
                "sdpa",
                "flash",
                "checkpointing",
                "classifier",
                "auto_class_drops_towers",
                "tensor_parallel_plan",
                "lora_targets",
                "lora_rejects",
                "kernels",
                "decoder",
                "decoder_takes",
                "embedding",
                "layers",
                "final_norm",
                "head",
                "towers",
                "fp32_always",
                "fp32_under_fp16",
                "experts",
                "routers",
                "tied",
                "ties",
                "numbers",
                "parts",
                "requires",
                "defaults",
                "fields",
                "ops",
                "modules"});
  const std::shared_ptr<const learned::Profile> profile = learned::read_profile(fields);
  const bool has_sdpa = fields.flag("sdpa");
  return {
      .model_type = profile->name,
      .layer_class = profile->layer_class,
      .read = [profile,
               has_sdpa](const ConfigReader& config) { return learned::read_architecture(profile, has_sdpa, config); },
      .blocks = learned::learned_blocks,
      .first_transformers = fields.has("first_transformers") ? version_in(fields, "first_transformers") : Version{},
      .sdpa = has_sdpa ? sdpa_from_the_start : never,
      .classifier = fields.flag("classifier") ? always : never,
      .quirks = Quirks{},
      .kernels = kernels_in(fields.object("kernels")),
  };
}

}  // namespace memplan
