#pragma once

#include <string_view>

#include "base/value.h"

namespace memplan::report {

inline constexpr std::string_view schema_dialect = "https://json-schema.org/draft/2020-12/schema";

Value request_schema();
Value result_schema();

}  // namespace memplan::report
