#pragma once

#include <cstddef>
#include <cstdint>

// Bounds well above real use. Those on text keep reading quick and small; those on numbers keep every size in 64 bits.
namespace memplan::limits {

inline constexpr std::size_t json_bytes = std::size_t{4} << 20;  // and any file without a limit of its own
inline constexpr std::size_t yaml_bytes = std::size_t{256} << 10;
inline constexpr std::size_t requirements_bytes = std::size_t{1} << 20;
inline constexpr std::size_t nesting = 64;
inline constexpr std::size_t values = 200'000;  // in one file, with YAML's aliases expanded
inline constexpr std::size_t settings = 2'000;  // keys in one file or object

inline constexpr std::int64_t layers = 2'048;
inline constexpr std::int64_t experts = 4'096;
inline constexpr std::int64_t width = std::int64_t{1} << 20;  // hidden and intermediate sizes, heads times head size
inline constexpr std::int64_t vocabulary = std::int64_t{1} << 24;
inline constexpr std::int64_t ranks = std::int64_t{1} << 20;
inline constexpr std::int64_t cards_per_process = 64;
inline constexpr std::int64_t tokens = std::int64_t{1} << 24;  // in one batch: rows times length
inline constexpr std::int64_t scored_rows = 1'024;             // in a batch of a trainer that scores them one by one
inline constexpr std::int64_t steps = 1'000'000'000;           // of accumulation, and rows of evaluation
inline constexpr std::int64_t walked_layers = 20'000;          // the layers times the batches of `batch_widths`
inline constexpr std::int64_t loader_workers = 1'024;
inline constexpr std::int64_t batches_ahead = 16'384;  // for each worker
inline constexpr std::int64_t lora_rank = std::int64_t{1} << 16;
inline constexpr std::int64_t bucket = std::int64_t{1} << 44;    // elements in one of DeepSpeed's buffers
inline constexpr std::int64_t elements = std::int64_t{1} << 54;  // of one kind, in all layers or all ranks of a node
inline constexpr std::int64_t bytes = std::int64_t{1} << 56;     // a capacity

}  // namespace memplan::limits
