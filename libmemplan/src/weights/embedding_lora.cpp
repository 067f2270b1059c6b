#include "weights/embedding_lora.h"

#include "base/errors.h"
#include "torch/ops.h"

namespace memplan {
namespace {

// The factors are bare parameters, and no modules.
Parameter& add_bare_factor(Embedding& table, const char* name, const Shape& shape) {
  Parameter& factor = table.add_child<Module>(name, "ParameterDict").add_parameter("default", shape);
  factor.category = Category::adapters;
  const Tensor& base = table.weight().value;
  const Scoped label(table.process().label, factor.label());
  const Place place = base.place() == Place::meta ? Place::host : result_place(base.place());
  factor.assign(empty(table.process(), shape, base.dtype(), place, "weight"));
  return factor;
}

class LoraEmbedding : public EmbeddingAdapter {
 public:
  LoraEmbedding(Embedding& table, std::int64_t rank)
      : down_(add_bare_factor(table, "lora_embedding_A", {rank, table.weight().shape[0]})),
        up_(add_bare_factor(table, "lora_embedding_B", {table.weight().shape[1], rank})),
        scaled_(table.scaled) {}

  Tensor adapt(const Tensor& ids, Tensor result) override {
    const DType dtype = result.dtype();
    const Tensor low_rank = embedding(transpose(down_.value, 0, 1), ids);
    Tensor change = matmul(low_rank, transpose(up_.value, 0, 1));
    change = scale(change);
    if (scaled_) change = scale(change);
    result = add(result, change, "output");
    return to(result, dtype);
  }

 private:
  Parameter& down_;
  Parameter& up_;
  bool scaled_;
};

}  // namespace

void adapt_embedding(Embedding& table, const Lora& lora, std::int64_t rank) {
  if (lora.dora) throw Unsupported("use_dora", "DoRA on the embedding " + table.path() + " is not modelled");
  if (lora.init != LoraInit::plain)
    throw Unsupported("init_lora_weights", "this initialisation of the embedding " + table.path() + " is not modelled");
  table.adapter = std::make_unique<LoraEmbedding>(table, rank);
}

}  // namespace memplan
