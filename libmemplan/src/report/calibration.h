#pragma once

#include <string>

#include "advice/calibration/calibration.h"
#include "base/value.h"

namespace memplan::report {

// The stored profile, which the `site` setting reads.
Value site_value(const Calibration& calibration);
Value calibration_value(const Calibration& calibration);
std::string calibration_text(const Calibration& calibration);

}  // namespace memplan::report
