// The size of a job's images, and the room that they take in a row.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/text.h"
#include "input/lengths.h"
#include "resolve/resizing.h"
#include "resolve/resolver.h"

namespace memplan {
namespace {

constexpr std::int64_t most_aspect_ratio = 200;  // Qwen's processor raises an error past it
constexpr std::int64_t text_beside_images = 256;

// The processor's own keys come before its `size`, whether the caller or its config gives them.
std::int64_t pixel_bound(Resolver& resolver, Key key, Key edge, const std::string& source,
                         std::optional<std::int64_t> stored, std::optional<std::int64_t> stored_edge,
                         std::int64_t usual) {
  const Settings& settings = resolver.settings;
  if (settings.has(key) || stored)
    resolver.reaches_nothing(settings.find(edge),
                             fmt::format("`{}` is set, here or in the processor's config", key.name()));
  if (settings.has(key)) return settings.integer(key);
  if (!stored && settings.has(edge)) return settings.integer(edge);
  if (stored || stored_edge) return resolver.assume(key.name(), stored ? *stored : *stored_edge, "from " + source);
  return resolver.assume(key.name(), usual, "as in Qwen's own checkpoints, since no config of the processor gives it");
}

std::int64_t soft_tokens(Resolver& resolver, const ProcessorConfig& config) {
  constexpr std::array<std::int64_t, 5> offered = {70, 140, 280, 560, 1120};
  const std::int64_t tokens =
      resolver.given_or("max_soft_tokens", config.max_soft_tokens.value_or(280),
                        config.max_soft_tokens ? "from " + config.source : "the processor's default");
  if (std::ranges::count(offered, tokens) > 0) return tokens;
  const std::string where = resolver.settings.has("max_soft_tokens") ? resolver.where("max_soft_tokens")
                                                                     : config.source + ": max_soft_tokens";
  throw InputError(fmt::format("{}: the processor takes 70, 140, 280, 560 or 1120, not {}", where, tokens));
}

void review_unread_keys(Resolver& resolver, ImageResizing resizing) {
  const auto unread = [&](Key key, bool read) {
    if (!read)
      resolver.reaches_nothing(resolver.settings.find(key), "this model's processor does not size images by it");
  };
  const bool by_area = resizing == ImageResizing::within_pixels;
  unread("max_pixels", by_area);
  unread("min_pixels", by_area);
  unread("processor_kwargs.size.shortest_edge", by_area);
  unread("processor_kwargs.size.longest_edge", by_area || resizing == ImageResizing::longest_edge);
  unread("max_soft_tokens", resizing == ImageResizing::patch_budget);
}

Resizer resizer_of(Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const ProcessorConfig config = read_processor(resolver.processor);
  Resizer resizer{*resolver.job.architecture.vision};
  Vision& vision = resizer.vision;
  review_unread_keys(resolver, vision.resizing);
  if (vision.resizing == ImageResizing::within_pixels) {
    const bool second = vision.patch == 14;  // Qwen2-VL and Qwen2.5-VL
    resizer.min_pixels = pixel_bound(resolver, "min_pixels", "processor_kwargs.size.shortest_edge", config.source,
                                     config.min_pixels, config.shortest_edge, second ? 3'136 : 65'536);
    resizer.max_pixels = pixel_bound(resolver, "max_pixels", "processor_kwargs.size.longest_edge", config.source,
                                     config.max_pixels, config.longest_edge, second ? 12'845'056 : 16'777'216);
  } else if (vision.resizing == ImageResizing::longest_edge) {
    vision.side =
        std::min(limits::picture_side,
                 resolver.given_or("processor_kwargs.size.longest_edge", config.longest_edge.value_or(vision.side),
                                   config.longest_edge ? "from " + config.source : "the tower's `image_size`"));
  } else if (vision.resizing == ImageResizing::patch_budget) {
    vision.tokens = soft_tokens(resolver, config);
  }
  const ToolRules& tool = resolver.tool;
  resizer.min_before = settings.given<std::int64_t>("image_min_pixels").value_or(tool.image_min_pixels);
  resizer.max_before = tool.image_max_pixels == 0 ? settings.integer("image_max_pixels")
                                                  : resolver.given_or("image_max_pixels", tool.image_max_pixels,
                                                                      fmt::format("{}'s default", tool.title));
  if (resizer.max_before > 0 && resizer.max_before < resizer.min_before)
    resolver.reject("image_max_pixels", "is less than `image_min_pixels`");
  return resizer;
}

Images image_as_given(const Resolver& resolver, const Resizer& resizer) {
  const std::vector<std::int64_t> sides = lengths_in(resolver.settings.value("image_size"));
  const auto [shorter, longer] = std::ranges::minmax(sides);
  if (resizer.vision.resizing == ImageResizing::within_pixels && longer > most_aspect_ratio * shorter)
    resolver.reject("image_size",
                    fmt::format("the processor takes no side over {} times the other", most_aspect_ratio));
  return resized(resizer, sides.front(), sides.back());
}

// A job that runs has no image that its rows cannot hold.
Images image_at_largest(Resolver& resolver, const Resizer& resizer, std::optional<std::int64_t> room) {
  const Images largest = largest_image(resizer, limits::pixels).value_or(resized(resizer, 1, 1));
  const bool overflows = room && tokens_in_row(resizer.vision, largest) > *room;
  const std::optional<Images> held = overflows ? largest_image(resizer, *room) : std::nullopt;
  const Images image = held.value_or(largest);
  resolver.assume("image_size", Value::Array{image.given_height, image.given_width},
                  held ? "the largest that a row can hold" : "the largest that the processor makes");
  if (held && !longest_row_given(resolver.settings)) {
    resolver.doubt("images-unknown", "image_size",
                   fmt::format("{}: the processor makes up to {} tokens of an image, and the run stops at one that a "
                               "row cannot hold; give the largest with --image_size",
                               resolver.where("max_length"), largest.tokens));
  }
  return image;
}

bool cuts_rows(const Resolver& resolver) {
  const Settings& settings = resolver.settings;
  const bool by_unread_code = std::ranges::count(resolver.request().notices(), "max_length", &Notice::supplied_by) > 0;
  if (!resolver.tool.cuts_rows_with_images || by_unread_code) return false;
  return settings.has("max_length") ? settings.given<std::int64_t>("max_length").has_value() : resolver.uses_trl();
}

}  // namespace

std::int64_t resolve_images(Resolver& resolver, std::int64_t length) {
  const Settings& settings = resolver.settings;
  Images& images = *resolver.job.images;
  const std::int64_t count = images.per_row;
  const Resizer resizer = resizer_of(resolver);
  const std::optional<std::int64_t> longest = longest_row_given(settings);
  const bool cuts = cuts_rows(resolver);
  if (!cuts && longest) length = std::max(length, *longest);
  const std::int64_t room = (std::min(length, longest.value_or(length)) - 1) / count;
  images = settings.has("image_size")
               ? image_as_given(resolver, resizer)
               : image_at_largest(resolver, resizer, cuts || longest ? std::optional(room) : std::nullopt);
  images.per_row = count;
  check_images_in_batch(resolver, 1);

  const std::int64_t tokens = count * tokens_in_row(resizer.vision, images);
  if (longest && tokens >= *longest) {
    resolver.reject(settings.has("batch_widths") ? Key("batch_widths") : Key("row_lengths"),
                    fmt::format("must count the images' tokens too, and those alone are {}", tokens));
  }
  if (!resolver.tool.cuts_rows_with_images && !longest) {
    resolver.doubt("length-unknown", "row_lengths",
                   fmt::format("{}: {} cuts no row that has images; give the longest with --row_lengths",
                               resolver.where("max_length"), resolver.tool.title));
  }
  if (cuts) resolver.conflicts.images_limit = length;
  if (tokens < length) return length;
  if (cuts) {
    resolver.conflicts.images_cut_at = length;
    return round_up(tokens + text_beside_images, text_beside_images);
  }
  if (resolver.tool.cuts_rows_with_images && !settings.has("max_length"))
    resolver.doubt("length-unknown", "max_length", "max_length: give the longest row, with its images' tokens");
  return resolver.assume("row_length", tokens + length, "the images' tokens, and `max_length` of text");
}

void check_images_in_batch(const Resolver& resolver, double rows) {
  const Images& images = *resolver.job.images;
  const double count = rows * static_cast<double>(images.per_row);
  if (count > limits::images)
    resolver.reject("images_per_row",
                    fmt::format("{} images in a batch are past the limit of {}", count, limits::images));
  const double patches = count * static_cast<double>(images.patches);
  if (patches > limits::patches)
    resolver.reject("image_size",
                    fmt::format("{} patches in a batch are past the limit of {}", patches, limits::patches));
}

}  // namespace memplan
