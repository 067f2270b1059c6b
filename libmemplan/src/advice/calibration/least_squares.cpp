// The only file that includes Eigen. The coefficients are small whole numbers, so the normal equations are exact.
#include "advice/calibration/least_squares.h"

#include <Eigen/LU>

namespace memplan {

Solution least_squares(const std::vector<Equation>& equations) {
  using Vector = Eigen::Matrix<double, fitted_terms, 1>;
  using Matrix = Eigen::Matrix<double, fitted_terms, fitted_terms>;
  constexpr double rounding = 1e-9;

  Matrix normal = Matrix::Zero();
  Vector moments = Vector::Zero();
  for (const Equation& equation : equations) {
    const Vector row(equation.coefficients.data());
    normal += row * row.transpose();
    moments += row * equation.value;
  }
  const Eigen::FullPivLU<Matrix> factors(normal);
  const auto solve = [&](const Vector& right) -> Vector { return factors.solve(right); };
  const Vector best = solve(moments);

  Solution solution;
  for (int term = 0; term < fitted_terms; ++term) {
    // A term is determined if some combination of the equations holds it alone.
    const Vector alone = Vector::Unit(term);
    if ((normal * solve(alone) - alone).norm() < rounding) solution.terms[term] = best[term];
  }
  for (const Equation& equation : equations) {
    const Vector row(equation.coefficients.data());
    const double leverage = row.dot(solve(row));
    solution.held_out.push_back((equation.value - row.dot(best)) / (1 - leverage));
  }
  return solution;
}

}  // namespace memplan
