// Axolotl's plugins and kernels: integrations/, kernels/ and loaders/patch_manager.py.
#include <algorithm>
#include <array>

#include "base/text.h"
#include "tools/axolotl/axolotl.h"

namespace memplan {
namespace {

constexpr std::array<std::string_view, 4> liger_switches = {"liger_rope", "liger_rms_norm", "liger_glu_activation",
                                                            "liger_fused_linear_cross_entropy"};
constexpr std::array<std::string_view, 4> lora_kernels = {"lora_mlp_kernel", "lora_qkv_kernel", "lora_o_kernel",
                                                          "lora_embedding_kernel"};

}  // namespace

void read_axolotl_plugins(Translation& in) {
  bool liger = false;
  for (const std::string& plugin : in.words("plugins")) {
    if (plugin.ends_with("LigerPlugin")) {
      liger = true;
    } else if (!plugin.ends_with("CutCrossEntropyPlugin")) {
      in.refuse("plugins", "the plugin " + quote(plugin.substr(plugin.rfind('.') + 1)));
    } else if (in.flag("cut_cross_entropy", true)) {
      in.refuse("plugins", "Cut Cross Entropy");
    }
  }
  const auto is_on = [&](std::string_view name) {
    return in.flag(name, name == "liger_glu_activation" && in.flag("liger_swiglu"));
  };
  const auto first = std::ranges::find_if(liger_switches, is_on);
  if (first == liger_switches.end()) return;
  if (!liger) return in.notice("setting-reaches-nothing", *first, "reaches nothing, since `plugins` lacks LigerPlugin");
  for (const std::string_view kernel : liger_switches) {
    if (!is_on(kernel)) in.refuse(kernel, "Liger without this kernel");
  }
  in.derive("use_liger_kernel", true, liger_switches.back());
}

void read_axolotl_lora_kernels(Translation& in) {
  for (const std::string_view kernel : lora_kernels) {
    if (in.flag(kernel)) in.refuse(kernel, "Axolotl's LoRA kernel");
  }
  const bool chosen = std::ranges::any_of(lora_kernels, [&](std::string_view kernel) { return in.has(kernel); });
  if (chosen || in.is_on("rl") || in.flag("load_in_8bit") || in.is_on("trust_remote_code")) return;
  in.notice("not-counted", "adapter",
            "recent Axolotl turns on its LoRA kernels here, which are not modelled; the estimate is for PEFT's "
            "layers, which `lora_mlp_kernel: false` keeps");
}

void respell_axolotl_liger(bool on, Value& theirs) {
  if (on) theirs["plugins"] = Value::Array{"axolotl.integrations.liger.LigerPlugin"};
  for (const std::string_view name : liger_switches) theirs[name] = on;
}

}  // namespace memplan
