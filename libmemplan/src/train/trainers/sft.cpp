#include "train/trainers/sft.h"

#include <algorithm>

#include "tensor/checkpoint.h"
#include "tensor/ops.h"

namespace memplan {
namespace {

constexpr std::int64_t loss_chunk_tokens = 256;
constexpr std::int64_t entropy_chunk_tokens = 128;

Tensor entropy_of(const Tensor& log_probabilities) {
  Tensor terms = exp(log_probabilities);
  terms = mul(terms, log_probabilities);
  return scale(sum(terms, -1));
}

// The metrics are part of the graph until the trainer drops them, and so a recomputation runs through them too.
Tensor chunk_loss(const Tensor& hidden, const Tensor& weight, const Tensor& labels) {
  Tensor logits = to(hidden, DType::float32);
  logits = linear(logits, reshape(to(weight, DType::float32), weight.shape()), {}, "logits");
  const Tensor log_probabilities = log_softmax(logits);
  Tensor loss = nll_loss(log_probabilities, labels);
  const Tensor entropy = entropy_of(log_probabilities);
  mul(entropy, compare(entropy));
  return loss;
}

// `chunked_nll`: the logits exist for 256 tokens at a time, and are made again in the backward pass.
Tensor chunked_loss(const Tensor& hidden_states, const Tensor& weight, const TokenBatch& batch) {
  Tensor hidden = reshape(slice(hidden_states, 1, hidden_states.size(1) - 1), {-1, hidden_states.size(-1)});
  const std::int64_t tokens = hidden.size(0);
  const Tensor order = empty_beside(hidden, {tokens}, DType::int64, "order");
  hidden.process().synchronize();
  hidden = index_rows(hidden, order);
  const Tensor labels = index_rows(reshape(batch.labels, {-1}), order);
  Tensor loss = empty_beside(hidden, {}, DType::float32, "loss");
  for (std::int64_t start = 0; start < tokens; start += loss_chunk_tokens) {
    const Tensor part = slice(hidden, 0, std::min(loss_chunk_tokens, tokens - start));
    const auto body = [weight, labels](const Tensor& x) { return chunk_loss(x, weight, labels); };
    loss = add(loss, checkpoint(Checkpointing::non_reentrant, body, part));
  }
  return loss;
}

void log_token_metrics(const Tensor& logits) {
  const auto grad_mode = no_grad(logits.process());
  const Tensor flat = reshape(slice(logits, 1, logits.size(1) - 1), {-1, logits.size(-1)});
  Tensor log_probabilities;
  // All chunks after the second repeat it.
  const std::int64_t tokens = std::min(flat.size(0), 2 * entropy_chunk_tokens);
  for (std::int64_t start = 0; start < tokens; start += entropy_chunk_tokens) {
    log_probabilities = log_softmax(slice(flat, 0, std::min(entropy_chunk_tokens, tokens - start)));
    entropy_of(log_probabilities);
  }
}

class SftTrainer : public Trainer {
 public:
  using Trainer::Trainer;

  Outputs compute_loss(const TokenBatch& batch) override {
    const Scoped label(process().label, {model().model().head().scope(), Category::logits});
    Outputs outputs;
    if (job().training.chunked_loss) {
      outputs = model().call(batch, [&](CausalLm& lm, const TokenBatch& inputs) {
        const Tensor hidden = lm.decode(inputs, false).hidden;
        return Outputs{chunked_loss(hidden, model().borrow(lm.head().weight()), inputs)};
      });
    } else {
      outputs = Trainer::compute_loss(batch);
      log_token_metrics(outputs.logits);
    }
    process().synchronize();
    return outputs;
  }
};

}  // namespace

std::unique_ptr<Trainer> make_sft_trainer(Distribution& model) { return std::make_unique<SftTrainer>(model); }

}  // namespace memplan
