#pragma once

#include "base/value.h"
#include "estimate/result.h"

namespace memplan::report {

inline constexpr int result_schema_version = 1;

// The result that report/result_schema.cpp describes. It has a timeline if the estimate was asked for one.
Value result_value(const Estimate& estimate);
Value timeline_value(const Estimate& estimate);
Value edits_value(const std::vector<Edit>& edits);
Value finding_value(const Finding& finding);
Value tensor_value(const TensorInfo& tensor);

}  // namespace memplan::report
