#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "input/recipes/tool.h"
#include "resolve/tool_rules.h"

namespace memplan {

// What the files of this folder share.

// The variables that it reads itself. A recipe has them as "ENV.NAME".
inline constexpr std::string_view swift_variables =
    "MAX_PIXELS MIN_PIXELS IMAGE_MAX_TOKEN_NUM SPATIAL_MERGE_SIZE SWIFT_SINGLE_DEVICE_MODE VIDEO_MAX_PIXELS "
    "VIDEO_MAX_TOKEN_NUM FPS_MAX_FRAMES";
inline constexpr std::string_view swift_zero_presets = "zero0 zero1 zero2 zero3 zero2_offload zero3_offload";

extern const Tool ms_swift;
extern const ToolRules swift_rules;
std::span<const LauncherKind> swift_commands();
bool read_swift_script(const Command& command, Request& request);

// An option that takes JSON text or an object. Null if it is missing, or is other text.
Value swift_object(const Translation& in, std::string_view name);
Value swift_deepspeed_config(const Translation& in);
void read_swift_tuner(Translation& in);
void read_swift_sharding(Translation& in);
void read_swift_variables(Translation& in);

void prepare_as_swift(const Job& job, CausalLm& model);
std::unique_ptr<Trainer> make_swift_trainer(Distribution& model);

}  // namespace memplan
