// The variables that ms-swift reads: from the shell, a config's `ENV`, or `model_kwargs`, which overwrites both.
#include <fmt/core.h>

#include "base/json.h"
#include "base/limits.h"
#include "base/text.h"
#include "input/recipes/translation.h"
#include "tools/swift/swift.h"

namespace memplan {
namespace {

std::int64_t swift_count(const Translation& in, std::string_view name) {
  if (!in.has(name)) return 1;
  const double count = parse_number(plain_text(in.recipe.find(name)->value)).value_or(0);
  if (!(count >= 1 && count <= limits::ranks)) in.reject(name, fmt::format("expected 1 to {}", limits::ranks));
  return static_cast<std::int64_t>(count);
}

void read_swift_variable(Translation& in, std::string_view name, const Value& value, const RecipeKey& from) {
  if (name == "max_pixels" || name == "min_pixels" || name == "image_max_token_num") {
    in.give(name, value, from);
  } else if (name == "spatial_merge_size" && plain_text(value) != "2") {
    in.refuse(from.name, "another SPATIAL_MERGE_SIZE");
  }
}

}  // namespace

void read_swift_variables(Translation& in) {
  constexpr std::string_view prefix = "ENV.";
  for (const RecipeKey& key : in.recipe.keys) {
    if (!key.name.starts_with(prefix)) continue;
    const std::string name = key.name.substr(prefix.size());
    in.give("env." + name, key.value, key);
    read_swift_variable(in, lowercase(name), key.value, key);
  }
  if (const Value object = swift_object(in, "model_kwargs"); !object.is_null()) {
    for (const auto& [name, value] : *object.get<Value::Object>())
      read_swift_variable(in, lowercase(name), value, *in.recipe.find("model_kwargs"));
  }
  // Its examples set the variables of both images and video, so those of video alone are what tells.
  if (!in.has("ENV.MAX_PIXELS") && !in.has("ENV.IMAGE_MAX_TOKEN_NUM") && !in.has("max_pixels")) {
    for (const std::string_view name : {"ENV.VIDEO_MAX_PIXELS", "ENV.VIDEO_MAX_TOKEN_NUM", "ENV.FPS_MAX_FRAMES"}) {
      if (in.has(name)) in.refuse(name, "video input");
    }
  }
  in.imply("images_per_row", "unknown", " takes whatever its data holds");
  in.give("image_max_pixels", "max_pixels");
  if (in.is_on("ENV.SWIFT_SINGLE_DEVICE_MODE")) in.imply("device_map", "cuda", " shows each rank one card");
  if (swift_count(in, "global_world_size") > 1) in.give("num_processes", "global_world_size");
  if (!in.has("ENV.NPROC_PER_NODE") && !in.has("ENV.NNODES")) return;
  in.imply("launcher", "torchrun", " starts it, given NPROC_PER_NODE or NNODES");
  in.give("num_machines", "ENV.NNODES");
  in.derive("num_processes", swift_count(in, "ENV.NNODES") * swift_count(in, "ENV.NPROC_PER_NODE"),
            "ENV.NPROC_PER_NODE");
}

}  // namespace memplan
