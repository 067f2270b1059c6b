#pragma once

#include <cstdint>

#include "spec/rows.h"

// What becomes of a data set's rows on their way into batches.
namespace memplan {

// TRL's best-fit-decreasing packing, of a sample of the rows. With `splits` a row that is too long goes on in another.
DataRows packed_into_bins(const DataRows& rows, std::int64_t capacity, bool splits);

// What a batch of `count` rows holds at most, in all but one run in a hundred.
DataRow fullest_batch(const DataRows& rows, std::int64_t count, bool grouped_by_length);

}  // namespace memplan
