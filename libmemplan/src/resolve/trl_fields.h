#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "input/setting_table.h"
#include "spec/stack.h"

// What TRL's configs call the settings that memplan takes under several names.
namespace memplan {

struct TrlField {
  Key key;
  std::string_view name;  // empty: no release has one
  Version first{};
  std::optional<Version> past{};
  std::optional<bool> of_sft{};  // unset: of every trainer
};

// Of two names that one release has, the first wins.
inline constexpr std::array trl_fields = std::to_array<TrlField>({
    {"dtype", "dtype", {0, 23}},
    {"dtype", "torch_dtype", {}, Version{0, 27}},
    {"max_length", "max_seq_length", {}, Version{0, 20}, true},
    {"max_length", "max_length", {0, 16}, {}, true},
    {"max_length", "max_length", {}, {}, false},
    {"use_liger_kernel", "use_liger", {0, 10}, Version{0, 18}, true},
    {"use_liger_kernel", "use_liger_kernel"},
    {"attn_implementation", "attn_implementation"},
    {"use_flash_attention_2", ""},
    {"load_in_4bit", "load_in_4bit"},
    {"load_in_8bit", "load_in_8bit"},
    {"bnb_4bit_use_double_quant", "use_bnb_nested_quant"},
    {"bnb_4bit_quant_storage", "bnb_4bit_quant_storage", {0, 26}},
    {"bnb_4bit_compute_dtype", ""},
    {"use_peft", "use_peft"},
    {"lora_r", "lora_r"},
    {"lora_target_modules", "lora_target_modules"},
    {"lora_modules_to_save", "lora_modules_to_save"},
});

// Settings that describe what a user's own script does in code, which TRL's scripts never do.
inline bool is_done_in_code(const Setting* setting) {
  constexpr auto keys = std::to_array<Key>({"upcast_trainable", "upcast_layernorm", "autocast_adapter_dtype",
                                            "trainable_modules", "enable_input_require_grads"});
  return std::ranges::any_of(keys, [setting](Key key) { return &key.setting() == setting; });
}

// Nothing for a setting that the table does not cover.
inline std::optional<std::vector<std::string_view>> trl_names(const Setting* setting, const Stack& stack, bool sft) {
  std::optional<std::vector<std::string_view>> names;
  for (const TrlField& field : trl_fields) {
    if (&field.key.setting() != setting) continue;
    if (!names) names.emplace();
    const bool released = stack.trl >= field.first && (!field.past || stack.trl < *field.past);
    if (released && !field.name.empty() && field.of_sft.value_or(sft) == sft) names->push_back(field.name);
  }
  return names;
}

}  // namespace memplan
