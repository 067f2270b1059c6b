#pragma once

#include <array>
#include <optional>
#include <vector>

namespace memplan {

inline constexpr int fitted_terms = 3;
using Coefficients = std::array<double, fitted_terms>;

struct Equation {
  Coefficients coefficients{};
  double value = 0;
};

struct Solution {
  std::array<std::optional<double>, fitted_terms> terms;  // unset where the equations do not determine it
  std::vector<double> held_out;  // each equation's value, less what all the others predict for it
};

// Ordinary least squares. Each equation's coefficients must occur at least twice, so that it can be held out.
Solution least_squares(const std::vector<Equation>& equations);

}  // namespace memplan
