#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/shape.h"
#include "spec/architecture.h"

namespace memplan {

struct PartForward;

// A tower's module: its parameters and children, in the class's order. Without images it is loaded, adapted and
// sharded, but never called.
struct Part {
  enum class Kind : std::uint8_t { other, linear, embedding, norm, list };

  std::string name;
  std::string class_name;
  std::vector<Part> children{};
  std::vector<std::pair<const char*, Shape>> parameters{};
  Kind kind = Kind::other;
  std::int64_t copies = 0;  // a list holds its one child this many times
  NormKind norm_kind = NormKind::rms;
  std::shared_ptr<const PartForward> forward{};  // linear layers, embeddings and norms need none
  bool checkpoints = false;
  bool embeds_input = false;  // `get_input_embeddings` of its tower

  static Part linear(std::string name, std::int64_t in, std::int64_t out, bool bias = true) {
    return weighted(std::move(name), "Linear", Kind::linear, {out, in}, bias);
  }
  // Its weight is [out, all else], since only the count matters.
  static Part convolution(std::string name, std::int64_t in, std::int64_t out, bool bias = true) {
    return weighted(std::move(name), "Conv", Kind::other, {out, in}, bias);
  }
  static Part embedding(std::string name, std::int64_t count, std::int64_t width) {
    return weighted(std::move(name), "Embedding", Kind::embedding, {count, width}, false);
  }
  static Part norm(std::string name, std::int64_t width, NormKind kind) {
    const bool centres = kind == NormKind::layer;
    Part part = weighted(std::move(name), centres ? "LayerNorm" : "RMSNorm", Kind::norm, {width}, centres);
    part.norm_kind = kind;
    return part;
  }
  static Part layer_norm(std::string name, std::int64_t width) { return norm(std::move(name), width, NormKind::layer); }
  static Part rms_norm(std::string name, std::int64_t width) { return norm(std::move(name), width, NormKind::rms); }
  static Part list(std::string name, std::int64_t copies, Part item) {
    return {std::move(name), "ModuleList", {std::move(item)}, {}, Kind::list, copies};
  }

 private:
  static Part weighted(std::string name, std::string class_name, Kind kind, const Shape& shape, bool bias) {
    Part part{std::move(name), std::move(class_name), {}, {{"weight", shape}}, kind};
    if (bias) part.parameters.emplace_back("bias", Shape{shape[0]});
    return part;
  }
};

// A vision or audio encoder, or its projector.
struct Tower {
  Part root;
  std::string parent = "model";  // a dotted path; empty for the top
  bool after_decoder = false;    // in the order of `parameters()`
};

}  // namespace memplan
