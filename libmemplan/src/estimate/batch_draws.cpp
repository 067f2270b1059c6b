#include "estimate/batch_draws.h"

#include <algorithm>

namespace memplan {
namespace {

constexpr std::int64_t batches_sorted_together = 50;  // `get_length_grouped_indices`
constexpr std::int64_t most_rows_drawn = 64;          // more differ less from batch to batch, and so fragment less

double ratio(std::int64_t part, double whole) { return static_cast<double>(part) / std::max(whole, 1.0); }

}  // namespace

BatchDraws::BatchDraws(const Batch& batch, std::uint32_t seed)
    : batch_(batch), dice_(seed * 2'654'435'761U + 1), made_up_spread_(batch.unpadded_length >> (seed % 3)) {}

// Rows that are made up spread evenly from somewhat past the limit down, by all of it, a half or a quarter. Whole
// batches are made up at once, since the longest of many rows would hide that spread.
DataRow BatchDraws::shuffled_row() {
  if (batch_.data) return (*batch_.data)[below(batch_.data->size())];
  const auto shorter = static_cast<std::int64_t>(below(static_cast<std::size_t>(made_up_spread_) + 1));
  const std::int64_t tokens = batch_.unpadded_length - std::max<std::int64_t>(shorter - made_up_spread_ / 8, 0);
  const std::int64_t scored = std::max<std::int64_t>(tokens - batch_.unscored, 1);
  return {tokens, scored - static_cast<std::int64_t>(below(static_cast<std::size_t>(scored))) / 2};
}

DataRow BatchDraws::next_row() {
  if (!batch_.grouped || !batch_.data) return shuffled_row();
  if (group_.empty()) {
    group_.resize(static_cast<std::size_t>(batches_sorted_together * std::min(batch_.rows, most_rows_drawn)));
    std::ranges::generate(group_, [this] { return shuffled_row(); });
    std::ranges::stable_sort(group_, {}, &DataRow::tokens);
  }
  const DataRow row = group_.back();
  group_.pop_back();
  return row;
}

BatchScale BatchDraws::next() {
  const std::int64_t rows = batch_.data ? std::min(batch_.rows, most_rows_drawn) : 1;
  DataRow sum;
  std::int64_t longest = 0;
  for (std::int64_t i = 0; i < rows; ++i) {
    const DataRow row = next_row();
    sum = {sum.tokens + row.tokens, sum.labels + row.labels};
    longest = std::max(longest, row.tokens);
  }
  const auto times_rows = [rows](std::int64_t tokens) { return static_cast<double>(rows * tokens); };
  const double width = batch_.flattened ? ratio(sum.tokens, times_rows(batch_.length) * batch_.fill.tokens)
                                        : ratio(round_up(longest, batch_.multiple), static_cast<double>(batch_.length));
  const double labels = ratio(sum.labels, times_rows(batch_.unpadded_length - batch_.unscored) * batch_.fill.labels);
  return {std::min(width, 1.0), labels / std::min(width, 1.0)};
}

}  // namespace memplan
