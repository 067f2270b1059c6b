#pragma once

#include <optional>
#include <string>
#include <vector>

#include "advice/explain/log.h"
#include "estimate/finding.h"
#include "input/catalog/catalog.h"
#include "input/request.h"
#include "memory/usage.h"

namespace memplan {

struct Cause {
  Finding finding;
  std::optional<TensorInfo> tensor{};  // the one that could not be allocated
};

struct Explanation {
  std::string summary;
  std::vector<Cause> causes;  // likeliest first
};

// Names the causes behind a log. A request that has a model is taken as the job that printed it.
// `refusal` says why the job could not be read, if it could not.
Explanation explain(const Log& log, const Request& request, const Catalog& catalog, std::string refusal = {});

}  // namespace memplan
