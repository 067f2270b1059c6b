#include "input/catalog/processor.h"

#include <fmt/core.h>

#include "base/errors.h"
#include "base/fields.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/text.h"

namespace memplan {
namespace {

bool is_set(const Fields& fields, std::string_view key) { return fields.has(key) && !fields.value(key).is_null(); }

std::optional<std::int64_t> pixels_at(const Fields& fields, std::string_view key) {
  return is_set(fields, key) ? std::optional(fields.count(key, limits::pixels)) : std::nullopt;
}

void refuse_switch(const Fields& fields, const char* key, bool refused, std::string_view what) {
  if (!is_set(fields, key) || fields.flag(key) != refused) return;
  throw Unsupported(
      key, fmt::format("{}: {}: {} is not modelled", place(fields.file(), fields.value(key).line()), key, what));
}

ProcessorConfig processor_in(const Fields& fields) {
  refuse_switch(fields, "do_pan_and_scan", true, "cutting an image into crops");
  refuse_switch(fields, "do_resize", false, "leaving images at their own size");
  ProcessorConfig config;
  config.source = fields.file();
  config.min_pixels = pixels_at(fields, "min_pixels");
  config.max_pixels = pixels_at(fields, "max_pixels");
  config.max_soft_tokens = pixels_at(fields, "max_soft_tokens");
  if (fields.has("size") && fields.holds<Value::Object>("size")) {
    const Fields size = fields.object("size");
    config.shortest_edge = pixels_at(size, "shortest_edge");
    config.longest_edge = pixels_at(size, "longest_edge");
  }
  return config;
}

// Null if there is no such file.
Value object_in_file(const std::filesystem::path& file, const Environment& environment) {
  if (!environment.is_file(file)) return {};
  Value config = parse_json(environment.read_text(file), file.string());
  if (config.get<Value::Object>() == nullptr)
    throw InputError(file.string() + ": a processor's config is a JSON object");
  return config;
}

}  // namespace

ProcessorConfig read_processor(const ProcessorSource& source) {
  if (!source.config.is_null()) return processor_in(Fields(source.config, source.place.string(), "processor."));
  if (!source.reach) return {};
  // transformers 5 saves the image processor inside the whole one's file, and looks there first.
  const std::filesystem::path whole = source.place / "processor_config.json";
  if (const Value config = object_in_file(whole, *source.reach); config.find("image_processor") != nullptr) {
    return processor_in(Fields(config, whole.string()).object("image_processor"));
  }
  const std::filesystem::path own = source.place / "preprocessor_config.json";
  const Value config = object_in_file(own, *source.reach);
  return config.is_null() ? ProcessorConfig{} : processor_in(Fields(config, own.string()));
}

}  // namespace memplan
