#include "nn/images.h"

#include <array>

#include "nn/towers.h"
#include "spec/behaviour/images.h"
#include "torch/masked_rows.h"
#include "torch/ops.h"

namespace memplan {
namespace {

// `cat(split(x))`. How many the parts are changes no size.
Tensor rejoined(const Tensor& x) { return cat(split(x, 0, std::array{x.size(0)}), 0, "image_features"); }

std::vector<Tensor> all_of(const ImageFeatures& features) {
  std::vector<Tensor> tensors = features.other;
  tensors.push_back(features.merged);
  tensors.insert(tensors.end(), features.deep.begin(), features.deep.end());
  return tensors;
}

}  // namespace

MergedImages merge_images(Module& root, Embedding& embedding, const TokenBatch& batch) {
  const ImagePath& path = *root.spec().architecture.image_path;
  const Stack& stack = root.process().stack();
  Module& model = container_at(root, "model");
  const Scoped label(root.process().label, {model.scope(), Category::activations});
  MergedImages result{batch};
  Tensor& embeddings = result.batch.embeddings;
  embeddings = embedding(batch.ids);

  ImageFeatures encoded = path.encode(model, batch.pixels);
  if (wrappers_hold_tower_outputs(stack) || path.always_holds_outputs) result.held = all_of(encoded);
  if (wrappers_return_tower_outputs(stack)) result.returned = result.held;
  encoded.other.clear();
  Tensor features = std::move(encoded.merged);
  if (path.joins_images) features = rejoined(features);
  features = to(to(features, embeddings.place()), embeddings.dtype());
  if (path.counts_selected_values) scratch(select_masked_values(embeddings, features.shape()));
  root.process().synchronize();  // it counts the image tokens
  embeddings = scatter_masked_rows(embeddings, features);
  result.held.push_back(features);
  if (path.returns_features && !wrappers_return_tower_outputs(stack)) result.returned = {features};

  for (const Tensor& deep : encoded.deep) {
    result.batch.deep_features.push_back(wrappers_hold_tower_outputs(stack) ? rejoined(deep) : deep);
  }
  if (path.positions_in_sections) {
    const Tensor sections = empty_beside(batch.ids, batch.ids.shape().inserted(0, 3), DType::int64, "position_ids");
    result.batch.position_ids = alias(sections, batch.ids.shape());
  }
  result.batch.images_see_both_ways = path.both_ways;
  return result;
}

Tensor add_deep_features(const Tensor& hidden, const Tensor& features) {
  const Tensor cast = to(to(features, hidden.place()), hidden.dtype());
  const Tensor copy = clone(hidden);
  const Tensor sums = add(take_masked_rows(copy, cast.size(0)), cast, "with_image_features");
  return put_masked_rows(copy, sums);
}

}  // namespace memplan
