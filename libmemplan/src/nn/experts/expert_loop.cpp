#include "nn/experts/expert_loop.h"

#include <algorithm>

#include "torch/autograd.h"
#include "torch/ops.h"
#include "torch/selection.h"

namespace memplan {

Tensor loop_over_experts(const Tensor& x, const Tensor& weights, DType dtype, std::int64_t experts, std::int64_t turns,
                         const ExpertTurn& turn) {
  const std::int64_t pairs = weights.numel();
  turns = std::min({turns, experts, pairs});
  Tensor total = empty_like(x, dtype, "output");
  const Tensor one_hot = empty_beside(x, {pairs, experts}, DType::int64, "expert_mask");
  x.process().synchronize();  // `torch.where` needs the count on the host
  const Tensor flat_weights = reshape(weights, {-1});
  Tensor rows;
  Tensor output;
  for (std::int64_t i = 0; i < turns; ++i) {
    const std::int64_t first = i * experts / turns;
    const std::int64_t count = (i + 1) * pairs / turns - i * pairs / turns;
    const Tensor tokens = select(empty_beside(x, {count, 2}, DType::int64, "indices"), 1);
    rows = index_rows(x, tokens);
    output = turn(rows, first, (i + 1) * experts / turns - first);
    output = mul(output, unsqueeze(index_rows(flat_weights, tokens), 1), "weighted");
    total = index_add_in_place(total, tokens, to(output, dtype));
  }
  return total;
}

Tensor as_if_computed_with(const Tensor& output, const std::vector<Tensor>& weights) {
  if (weights.empty()) return output;
  std::vector<Tensor> inputs{output};
  for (const Tensor& weight : weights) inputs.push_back(autocast_low(weight));
  Op op({"other_experts"}, std::span<const Tensor>(inputs));
  for (std::size_t i = 0; i < weights.size(); ++i) op.save(inputs[i + 1], inputs[i + 1].dtype() != weights[i].dtype());
  return op.finish(detach(output), [](Backward& pass) {
    if (pass.needs(0)) pass.give(0, pass.grad());
    const auto category = categorized(pass.process(), Category::gradients);
    for (int i = 1; i < pass.inputs(); ++i) {
      if (pass.needs(i))
        pass.give(i, empty_beside(pass.grad(), pass.input_shape(i), pass.input_dtype(i), "weight.grad"));
    }
  });
}

}  // namespace memplan
