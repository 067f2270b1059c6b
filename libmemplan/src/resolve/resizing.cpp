// The arithmetic is in doubles and in Python's order, since a product that lands on a whole number decides a row of
// patches.
#include "resolve/resizing.h"

#include <algorithm>
#include <cmath>

namespace memplan {
namespace {

struct Sides {
  double height;
  double width;

  double area() const { return height * width; }
};

double pixels_of(std::int64_t count) { return static_cast<double>(count); }
double token_side(const Vision& vision) { return pixels_of(vision.patch * vision.merge); }
double patch_budget(const Vision& vision) { return pixels_of(vision.tokens) * token_side(vision) * token_side(vision); }

Sides scaled_to_area(Sides image, std::int64_t area) {
  const double factor = std::sqrt(pixels_of(area) / image.area());
  return {std::max(std::floor(image.height * factor), 1.0), std::max(std::floor(image.width * factor), 1.0)};
}

// Qwen's `smart_resize`. Python rounds a half to the even number, as nearbyint does.
Sides within_pixels(Sides image, double unit, double least, double most) {
  const Sides rounded{std::nearbyint(image.height / unit) * unit, std::nearbyint(image.width / unit) * unit};
  if (rounded.area() > most) {
    const double shrink = std::sqrt(image.area() / most);
    const auto down = [&](double side) { return std::max(unit, std::floor(side / shrink / unit) * unit); };
    return {down(image.height), down(image.width)};
  }
  if (rounded.area() >= least) return rounded;
  const double grow = std::sqrt(least / image.area());
  return {std::ceil(image.height * grow / unit) * unit, std::ceil(image.width * grow / unit) * unit};
}

Sides within_edge(Sides image, double unit, double edge) {
  const double ratio = std::max({image.height / edge, image.width / edge, 1.0});
  const auto fitted = [&](double side) { return std::max(std::ceil(std::floor(side / ratio) / unit), 1.0) * unit; };
  return {fitted(image.height), fitted(image.width)};
}

// It enlarges as well as shrinks. A strip too thin for one token gets one line of them.
Sides within_budget(Sides image, const Vision& vision) {
  const double unit = token_side(vision);
  const double factor = std::sqrt(patch_budget(vision) / image.area());
  const Sides fitted{std::floor(factor * image.height / unit) * unit, std::floor(factor * image.width / unit) * unit};
  const auto line = [&](double along, double across) {
    return std::clamp(std::floor(along / across), 1.0, pixels_of(vision.tokens)) * unit;
  };
  if (fitted.height == 0) return {unit, line(image.width, image.height)};
  return fitted.width == 0 ? Sides{line(image.height, image.width), unit} : fitted;
}

Sides processed(const Resizer& resizer, Sides image) {
  const Vision& vision = resizer.vision;
  if (resizer.max_before > 0 && image.area() > pixels_of(resizer.max_before))
    image = scaled_to_area(image, resizer.max_before);
  if (image.area() < pixels_of(resizer.min_before)) image = scaled_to_area(image, resizer.min_before);
  switch (vision.resizing) {
    case ImageResizing::within_pixels:
      return within_pixels(image, token_side(vision), pixels_of(resizer.min_pixels), pixels_of(resizer.max_pixels));
    case ImageResizing::longest_edge: return within_edge(image, token_side(vision), pixels_of(vision.side));
    case ImageResizing::patch_budget: return within_budget(image, vision);
    case ImageResizing::to_square: break;
  }
  return {pixels_of(vision.side), pixels_of(vision.side)};
}

// No larger image makes more tokens.
double useful_area(const Resizer& resizer) {
  const Vision& vision = resizer.vision;
  if (vision.resizing == ImageResizing::patch_budget) return patch_budget(vision);  // it undoes any shrinking
  const double area = vision.resizing == ImageResizing::within_pixels ? pixels_of(resizer.max_pixels)
                                                                      : pixels_of(vision.side) * pixels_of(vision.side);
  return resizer.max_before > 0 ? std::min(area, pixels_of(resizer.max_before)) : area;
}

}  // namespace

Images resized(const Resizer& resizer, std::int64_t height, std::int64_t width) {
  const Vision& vision = resizer.vision;
  const Sides sides = processed(resizer, {pixels_of(height), pixels_of(width)});
  Images image{.height = std::llround(sides.height),
               .width = std::llround(sides.width),
               .given_height = height,
               .given_width = width};
  image.patches = (image.height / vision.patch) * (image.width / vision.patch);
  image.tokens = image.patches / (vision.merge * vision.merge);
  if (vision.resizing == ImageResizing::to_square && vision.tokens > 0) image.tokens = vision.tokens;
  if (vision.resizing == ImageResizing::patch_budget) image.patches = vision.tokens * vision.merge * vision.merge;
  return image;
}

std::int64_t tokens_in_row(const Vision& vision, const Images& image) {
  return image.tokens +
         (vision.resizing == ImageResizing::longest_edge ? image.height / (vision.patch * vision.merge) : 0);
}

std::optional<Images> largest_image(const Resizer& resizer, std::int64_t room) {
  const std::int64_t unit = resizer.vision.patch * resizer.vision.merge;
  std::optional<Images> largest;
  const auto consider = [&](std::int64_t height, std::int64_t width) {
    if (height < 1 || width < 1) return;
    const Images image = resized(resizer, height, width);
    if (tokens_in_row(resizer.vision, image) <= room && (!largest || image.tokens > largest->tokens)) largest = image;
  };
  // Rounding favours some shapes, so those from a square to 1 by 4 are tried, also with sides that are rounded up.
  const auto consider_area = [&](double pixels) {
    const std::int64_t area = std::llround(pixels);
    const auto side = static_cast<std::int64_t>(std::sqrt(pixels));
    consider(side, side);
    for (std::int64_t lines = side / unit + 1; lines >= std::max<std::int64_t>(side / unit / 2, 1); --lines) {
      consider(lines * unit, area / (lines * unit) / unit * unit);
      for (const std::int64_t rounded_up : {lines * unit - (unit - 1) / 2, (lines - 1) * unit + 1})
        consider(rounded_up, area / rounded_up);
    }
  };
  const double area = useful_area(resizer);
  consider_area(area);
  const double of_room = pixels_of(room) * pixels_of(unit * unit);
  if (of_room < area) consider_area(of_room);
  if (const double marks = std::sqrt(pixels_of(room)) * pixels_of(unit * unit); !largest && of_room > marks) {
    consider_area(std::min(of_room - marks, area));
  }
  return largest;
}

}  // namespace memplan
