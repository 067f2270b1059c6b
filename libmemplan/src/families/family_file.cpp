#include "families/family_file.h"

#include <algorithm>
#include <string>

#include "families/reading/variant.h"

namespace memplan {
namespace {

VersionRange releases_in(const Fields& fields, std::string_view key) {
  if (!fields.holds<Value::Object>(key)) {
    return fields.get<bool>(key, "true, false, or an object with `from` or `before`") ? always : never;
  }
  const Fields range = fields.object(key);
  range.allow({"from", "before"});
  const VersionRange releases{range.has("from") ? version_in(range, "from") : always.least,
                              range.has("before") ? version_in(range, "before") : always.past};
  if (releases.empty()) range.fail("before", "must be later than `from`");
  return releases;
}

double probability_in(const Fields& fields, std::string_view key) {
  const double probability = fields.number(key);
  if (!(probability >= 0 && probability <= 1)) fields.fail(key, "must be from 0 to 1");
  return probability;
}

bool flag_in(const Fields& fields, std::string_view key) {
  return fields.get<bool>(key,
                          key == "default" ? "true or false" : "true, false, or an object with `key` and `default`");
}

std::vector<std::string> lora_targets_in(const Fields& fields) {
  const std::vector<std::string> projections = {"q_proj",    "k_proj",  "v_proj",   "o_proj",
                                                "gate_proj", "up_proj", "down_proj"};
  std::vector<std::string> targets = fields.names("lora_targets");
  for (const std::string& target : targets) {
    if (std::ranges::count(projections, target) == 0) fields.fail_to_choose("lora_targets", target, projections);
  }
  return targets;
}

template <class T>
FromConfig<T> fixed_or_from_config(const Fields& fields, std::string_view key,
                                   T (*read)(const Fields&, std::string_view)) {
  if (!fields.holds<Value::Object>(key)) return {"", read(fields, key)};
  const Fields source = fields.object(key);
  source.allow({"key", "default"});
  return {source.text("key"), read(source, "default")};
}

std::int64_t count_or_zero(const Fields& fields, std::string_view key, std::int64_t most) {
  return fields.value(key).is_null() ? 0 : fields.count(key, most);
}

void read_defaults(const Fields& fields, LlamaVariant& variant) {
  fields.allow({"vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
                "num_key_value_heads", "head_dim", "max_position_embeddings", "tie_word_embeddings", "hidden_act",
                "attention_dropout"});
  variant.drops_attention = !fields.value("attention_dropout").is_null();
  variant.defaults = {.vocab_size = fields.count("vocab_size", most::vocabulary),
                      .hidden_size = fields.count("hidden_size", most::hidden),
                      .intermediate_size = fields.count("intermediate_size", most::intermediate),
                      .layers = fields.count("num_hidden_layers", most::layers),
                      .heads = fields.count("num_attention_heads", most::heads),
                      .kv_heads = count_or_zero(fields, "num_key_value_heads", most::heads),
                      .head_dim = count_or_zero(fields, "head_dim", most::head_dim),
                      .max_positions = fields.count("max_position_embeddings", most::positions),
                      .tied = fields.flag("tie_word_embeddings"),
                      .attention_dropout = variant.drops_attention ? probability_in(fields, "attention_dropout") : 0};
  variant.activation = fields.text("hidden_act");
  if (!activation_named(variant.activation))
    fields.fail("hidden_act", "is no activation that memplan knows, such as silu, gelu or relu2");
}

SlidingRule sliding_rule_in(const Fields& fields) {
  using enum SlidingRule::Layers;
  fields.allow({"switch", "window", "layers", "always_makes_full_mask"});
  SlidingRule rule{.switch_key = fields.value("switch").is_null() ? "" : fields.text("switch"),
                   .window = count_or_zero(fields, "window", most::positions),
                   .always_makes_full_mask = fields.flag("always_makes_full_mask")};
  if (!fields.holds<Value::Object>("layers")) {
    rule.layers = fields.choice<SlidingRule::Layers>(
        "layers", {{"all", all}, {"layer_types", layer_types}, {"unrotated", unrotated}});
    return rule;
  }
  const Fields layers = fields.object("layers");
  layers.allow({"from_layer", "all_but_every"});
  if (layers.members().size() != 1) fields.fail("layers", "must have either `from_layer` or `all_but_every`");
  rule.layers = layers.has("from_layer") ? from_layer : all_but_every;
  rule.number = layers.count(layers.members()[0].first, most::layers, rule.layers == from_layer ? 0 : 1);
  return rule;
}

LlamaVariant variant_in(const Fields& fields) {
  LlamaVariant variant;
  read_defaults(fields.object("defaults"), variant);
  variant.qkv_bias = fixed_or_from_config(fields, "qkv_bias", flag_in);
  variant.output_bias = fixed_or_from_config(fields, "output_bias", flag_in);
  variant.mlp_bias = fixed_or_from_config(fields, "mlp_bias", flag_in);
  variant.norm = fields.choice<NormKind>("norm", {{"rms", NormKind::rms},
                                                  {"rms_wide", NormKind::rms_wide},
                                                  {"rms_float", NormKind::rms_float},
                                                  {"rms_offset", NormKind::rms_offset},
                                                  {"layer", NormKind::layer}});
  variant.norm_placement = fields.choice<NormPlacement>(
      "norm_placement",
      {{"before", NormPlacement::before}, {"after", NormPlacement::after}, {"around", NormPlacement::around}});
  variant.qk_norm = fields.choice<QkNorm>("qk_norm", {{"none", QkNorm::none},
                                                      {"each_head", QkNorm::each_head},
                                                      {"each_head_transposed", QkNorm::each_head_transposed},
                                                      {"all_heads", QkNorm::all_heads}});
  variant.embedding_scale =
      fields.choice<EmbeddingScale>("embedding_scale", {{"none", EmbeddingScale::none},
                                                        {"in_embedding", EmbeddingScale::in_embedding},
                                                        {"in_decoder", EmbeddingScale::in_decoder}});
  variant.scales_branches = fields.flag("scales_branches");
  variant.scales_logits = fields.flag("scales_logits");
  variant.residual_dropout = fixed_or_from_config(fields, "residual_dropout", probability_in);
  if (variant.scales_branches && (!variant.residual_dropout.key.empty() || variant.residual_dropout.fallback > 0)) {
    fields.fail("residual_dropout", "is not modelled together with `scales_branches`");
  }
  variant.rotary_in_fp32 = fields.flag("rotary_in_fp32");
  variant.rotary_by_layer_type = fields.flag("rotary_by_layer_type");
  variant.unrotated_every = count_or_zero(fields, "unrotated_every", most::layers);
  if (!fields.value("sliding").is_null()) {
    fields.get<Value::Object>("sliding", "null or an object");
    variant.sliding = sliding_rule_in(fields.object("sliding"));
  }
  if (variant.sliding && variant.sliding->layers == SlidingRule::Layers::unrotated && variant.unrotated_every == 0) {
    fields.fail("unrotated_every", "cannot be null if the unrotated layers slide");
  }
  variant.refused_keys = fields.names("refused_keys");
  variant.has_tensor_parallel_plan = fields.flag("tensor_parallel_plan");
  variant.lora_targets = lora_targets_in(fields);
  return variant;
}

Quirk quirk_named(const Fields& fields, std::string_view name) {
  using enum Quirk;
  return fields.meaning<Quirk>("quirks", name,
                               {
                                   {"narrow_loss", narrow_loss},
                                   {"fp32_logits_with_loss", fp32_logits_with_loss},
                                   {"loss_picks_attended_tokens", loss_picks_attended_tokens},
                                   {"loss_takes_token_count", loss_takes_token_count},
                                   {"head_is_embed_out", head_is_embed_out},
                                   {"layers_keep_rotary_tables", layers_keep_rotary_tables},
                                   {"layers_share_rotary_tables", layers_share_rotary_tables},
                                   {"flash_gets_repeated_heads", flash_gets_repeated_heads},
                                   {"eager_by_default", eager_by_default},
                                   {"sdpa_always_gets_mask", sdpa_always_gets_mask},
                                   {"mask_spans_all_positions", mask_spans_all_positions},
                                   {"sliding_layers_copy_mask", sliding_layers_copy_mask},
                                   {"skips_cache_in_training", skips_cache_in_training},
                                   {"checkpointed_from_outside", checkpointed_from_outside},
                                   {"norms_cast_before_weight", norms_cast_before_weight},
                               });
}

Quirks quirks_in(const Fields& fields) {
  const Fields dates = fields.object("quirks");
  Quirks quirks;
  for (const auto& [name, releases] : dates.members())
    quirks.push_back({quirk_named(fields, name), releases_in(dates, name)});
  return quirks;
}

KernelPart kernel_part_named(const Fields& fields, std::string_view library, std::string_view name) {
  using enum KernelPart;
  return fields.meaning<KernelPart>(library, name,
                                    {
                                        {"linear_cross_entropy", linear_cross_entropy},
                                        {"cross_entropy", cross_entropy},
                                        {"rotary", rotary},
                                        {"gated_mlp", gated_mlp},
                                        {"experts", experts},
                                        {"norms", norms},
                                        {"head_norms", head_norms},
                                        {"late_head_norms", late_head_norms},
                                        {"layer_norms_copy", layer_norms_copy},
                                        {"final_norm_copies", final_norm_copies},
                                    });
}

}  // namespace

Version version_in(const Fields& fields, std::string_view key) {
  const std::string& text = fields.get<std::string>(key, "text, such as \"4.57\"");
  const Version version = parse_version(text);
  if (version == Version{} || text.find_first_not_of("0123456789.") != std::string::npos)
    fields.fail(key, "must be a version, such as \"4.57\"");
  return version;
}

Kernels kernels_in(const Fields& fields) {
  Kernels kernels;
  for (const auto& [library, parts] : fields.members()) {
    KernelCoverage& coverage = kernels.emplace_back(KernelCoverage{library});
    for (const std::string& name : fields.names(library))
      coverage.parts.push_back(kernel_part_named(fields, library, name));
  }
  return kernels;
}

Family read_family_file(const Fields& fields) {
  fields.allow({"format",
                "kind",
                "name",
                "source",
                "note",
                "layer_class",
                "first_transformers",
                "sdpa",
                "classifier",
                "defaults",
                "qkv_bias",
                "output_bias",
                "mlp_bias",
                "norm",
                "norm_placement",
                "qk_norm",
                "embedding_scale",
                "scales_branches",
                "scales_logits",
                "residual_dropout",
                "rotary_in_fp32",
                "rotary_by_layer_type",
                "unrotated_every",
                "sliding",
                "refused_keys",
                "tensor_parallel_plan",
                "lora_targets",
                "kernels",
                "quirks"});
  return {
      .model_type = fields.text("name"),
      .layer_class = fields.text("layer_class"),
      .read = variant_in(fields),
      .blocks = llama_blocks,
      .first_transformers = version_in(fields, "first_transformers"),
      .sdpa = releases_in(fields, "sdpa"),
      .classifier = releases_in(fields, "classifier"),
      .quirks = quirks_in(fields),
      .kernels = kernels_in(fields.object("kernels")),
  };
}

}  // namespace memplan
