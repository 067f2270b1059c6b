#pragma once

#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "families/learned/profile.h"
#include "torch/tensor.h"

// The ops that a profile may name. Each checks its operands, and calls `broken` for those that PyTorch would reject.
namespace memplan::learned {

// The ops that need more than their operands, and so belong to the call that runs them.
enum class Control : std::uint8_t {
  none,
  drop,
  call,
  weight,
  own_layer,
  bind,
  layers,
  share,
  shared,
  grad_mode,
  autocast_mode,
  mask,
  attention,
  attended,
  rotary,
  rotated,
  logits,
  loss,
};

class Operands {
 public:
  // New tensors are made beside `neighbour`.
  Operands(const Step& step, std::span<const Tensor> tensors, const Scope& scope, const Tensor& neighbour)
      : neighbour(neighbour), step_(step), tensors_(tensors), scope_(scope) {}

  const char* name() const;
  std::size_t inputs() const { return step_.inputs.size(); }
  const Tensor& optional(std::size_t index) const;  // may be `None`
  const Tensor& input(std::size_t index) const;
  const Tensor& filled(std::size_t index) const;  // with at least one element

  std::size_t arguments() const { return step_.arguments.size(); }
  Term term(std::size_t index) const;
  bool is_null(std::size_t index) const { return term(index).kind == Term::Kind::null; }
  bool flag(std::size_t index) const { return term(index).is_true(); }
  std::int64_t number(std::size_t index) const;
  double fraction(std::size_t index) const;
  std::string_view text(std::size_t index) const { return term(index).text; }
  DType dtype(std::size_t index) const;
  int axis(std::size_t index, int rank) const;  // from 0
  Shape numbers(std::size_t first) const;

  void run();
  void give(Tensor result) { results.push_back(std::move(result)); }

  const Tensor& neighbour;
  std::vector<Tensor> results;

 private:
  const Step& step_;
  std::span<const Tensor> tensors_;
  const Scope& scope_;
};

struct Operation {
  const char* name;
  Tensor (*run)(Operands& operands) = nullptr;  // it gives any results before the last itself
  Control control = Control::none;
};

// Null for one that memplan lacks.
const Operation* operation_named(std::string_view name);
std::span<const Operation> geometry_operations();
std::span<const Operation> pointwise_operations();
std::span<const Operation> reducing_operations();
std::span<const Operation> product_operations();

DType dtype_named(std::string_view name);
// The shape, if a tensor of it is within the limits.
Shape bounded(const Shape& shape);
Shape broadcast(const Shape& a, const Shape& b);
void check_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask);

}  // namespace memplan::learned
