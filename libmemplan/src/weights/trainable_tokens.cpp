#include "weights/trainable_tokens.h"

#include <memory>

#include "base/errors.h"
#include "base/text.h"
#include "torch/autograd.h"
#include "torch/ops.h"

namespace memplan {
namespace {

// The rows that are trained, beside a copy of what they were.
class TokenRows : public Module {
 public:
  TokenRows(Module& owner, const Parameter& table, std::int64_t count)
      : Module(owner, "token_adapter", "TrainableTokensLayer") {
    Parameter& rows = add_parameter("trainable_tokens_delta", {count, table.shape[1]});
    rows.category = Category::adapters;
    const Scoped label(process().label, rows.label());
    const Place place = table.value.place() == Place::meta ? Place::host : result_place(table.value.place());
    rows.assign(empty(process(), rows.shape, table.value.dtype(), place, "weight"));
  }

  // `index_copy`, in every call: the whole table is copied, and gets a whole gradient.
  Tensor merged_into(const Tensor& table) const {
    const Tensor rows = to(parameter(0), table.dtype());
    Op op({"index_copy"}, rows);
    return op.finish(empty_like(table, "merged_weight"), [count = rows.size(0)](Backward& pass) {
      const Tensor& whole = pass.grad();
      pass.give(0, empty_beside(whole, {count, whole.size(1)}, whole.dtype(), "grad"));
    });
  }
};

class HeadWithTokens : public Adapter {
 public:
  explicit HeadWithTokens(const TokenRows& rows) : rows_(rows) {}

  bool is_enabled() const override { return true; }
  double dropout_rate() const override { return 0; }

  Tensor forward(Linear& layer, const Tensor& x) override {
    const Tensor merged = rows_.merged_into(layer.weight().value);
    return linear(x, merged, Tensor(), layer.output_name);
  }

 private:
  const TokenRows& rows_;
};

}  // namespace

void add_trainable_tokens(CausalLm& model, const Lora& lora) {
  Embedding& table = model.embedding();
  Linear& head = model.head();
  const TokenRows* of_head = nullptr;
  for (const TrainedTokens& tokens : lora.tokens) {
    const bool in_table = tokens.module.empty() || table.path_ends_with(tokens.module);
    if (!in_table && !head.path_ends_with(tokens.module)) {
      throw Unsupported(
          "trainable_token_indices",
          "tokens of " + quote(tokens.module) + ", which is neither the embedding nor the head, are not modelled");
    }
    const bool tied = &table.weight() == &head.weight();
    if ((in_table && (table.adapter || table.weight().trained)) ||
        ((tied || !in_table) && (head.adapter || head.weight().trained))) {
      throw Unsupported("trainable_token_indices",
                        "tokens of a module that is adapted or trained whole are not modelled");
    }
    if (!in_table) {
      of_head = &head.add_child<TokenRows>(head.weight(), tokens.count);
      continue;
    }
    const auto& rows = table.add_child<TokenRows>(table.weight(), tokens.count);
    table.replacement = [&rows, &table](const Tensor& ids) {
      const Tensor merged = rows.merged_into(table.weight().value);
      return embedding(merged, ids);
    };
    if (tied && of_head == nullptr) of_head = &rows;
  }
  if (of_head != nullptr) head.adapter = std::make_unique<HeadWithTokens>(*of_head);
}

}  // namespace memplan
