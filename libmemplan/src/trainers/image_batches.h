#pragma once

#include <cstdint>
#include <vector>

#include "nn/batch.h"
#include "spec/job.h"

// What images add to a trainer's batches. Each is for a job that has them.
namespace memplan {

// Throws Unsupported for a job whose images the walk cannot follow.
void require_modelled_images(const Job& job);

// The processor's `pixel_values` for so many rows, as [images, patches, values].
Tensor pixels_of(Process& process, const Job& job, std::int64_t rows, Place place);

// What the data loader and its workers hold on the host, for batches of so many rows.
std::vector<Tensor> pixels_on_host(Process& process, const Job& job, std::int64_t rows);

}  // namespace memplan
