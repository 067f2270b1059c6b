#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace memplan {

// Whole numbers and variables with + - * / % and brackets. Nothing for any other text, or if a value overflows.
std::optional<std::int64_t> evaluate_arithmetic(std::string_view text,
                                                const std::function<std::string(std::string_view)>& variable);

}  // namespace memplan
