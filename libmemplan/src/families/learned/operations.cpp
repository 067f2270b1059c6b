#include "families/learned/operations.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/limits.h"

namespace memplan::learned {
namespace {

constexpr auto controls = std::to_array<Operation>({
    {"drop", nullptr, Control::drop},
    {"call", nullptr, Control::call},
    {"weight", nullptr, Control::weight},
    {"own_layer", nullptr, Control::own_layer},
    {"bind", nullptr, Control::bind},
    {"layers", nullptr, Control::layers},
    {"share", nullptr, Control::share},
    {"shared", nullptr, Control::shared},
    {"grad_mode", nullptr, Control::grad_mode},
    {"autocast_mode", nullptr, Control::autocast_mode},
    {"mask", nullptr, Control::mask},
    {"attention", nullptr, Control::attention},
    {"attended", nullptr, Control::attended},
    {"rotary", nullptr, Control::rotary},
    {"rotated", nullptr, Control::rotated},
    {"logits", nullptr, Control::logits},
    {"loss", nullptr, Control::loss},
});

constexpr double most_elements = static_cast<double>(limits::elements) / 16;

}  // namespace

bool Program::has(std::string_view op) const {
  return std::ranges::any_of(steps, [&](const Step& step) { return step.operation->name == op; });
}

const char* Operands::name() const { return step_.operation->name; }

const Tensor& Operands::optional(std::size_t index) const {
  static const Tensor none;
  const int number = index < inputs() ? step_.inputs[index] : no_tensor;
  return number == no_tensor ? none : tensors_[static_cast<std::size_t>(number)];
}

const Tensor& Operands::input(std::size_t index) const {
  const Tensor& tensor = optional(index);
  if (!tensor) broken("an input is missing");
  return tensor;
}

const Tensor& Operands::filled(std::size_t index) const {
  if (input(index).numel() == 0) broken("an input is empty");
  return input(index);
}

Term Operands::term(std::size_t index) const {
  const Term term = index < arguments() ? step_.arguments[index](scope_) : Term();
  if (term.kind == Term::Kind::failed) broken("an argument cannot be worked out");
  return term;
}

std::int64_t Operands::number(std::size_t index) const {
  const Term whole = term(index);
  if (whole.kind != Term::Kind::number || std::abs(whole.number) > most_elements) broken("an argument is no size");
  return static_cast<std::int64_t>(whole.number);
}

double Operands::fraction(std::size_t index) const { return std::clamp(term(index).number, 0.0, 1.0); }

DType Operands::dtype(std::size_t index) const { return dtype_named(text(index)); }

int Operands::axis(std::size_t index, int rank) const {
  const std::int64_t given = number(index);
  if (given < -rank || given >= rank) broken("a tensor lacks an axis");
  return static_cast<int>(given < 0 ? given + rank : given);
}

Shape Operands::numbers(std::size_t first) const {
  Shape sizes;
  for (std::size_t i = first; i < arguments(); ++i) sizes.push_back(number(i));
  return sizes;
}

void Operands::run() {
  if (Tensor last = step_.operation->run(*this)) give(std::move(last));
}

const Operation* operation_named(std::string_view name) {
  for (const std::span<const Operation> table : {std::span<const Operation>(controls), geometry_operations(),
                                                 pointwise_operations(), reducing_operations(), product_operations()}) {
    const auto found = std::ranges::find_if(table, [&](const Operation& each) { return each.name == name; });
    if (found != table.end()) return &*found;
  }
  return nullptr;
}

DType dtype_named(std::string_view name) {
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i) {
    if (name_of(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  broken("a dtype is unknown");
}

Shape bounded(const Shape& shape) {
  double elements = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) broken("a size is negative");
    elements *= static_cast<double>(std::max<std::int64_t>(size, 1));
  }
  if (elements > most_elements) broken("a tensor is past the limit");
  return shape;
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape shape = a.rank() >= b.rank() ? a : b;
  for (int back = -1; back >= -std::min(a.rank(), b.rank()); --back) {
    if (a[back] != b[back] && a[back] != 1 && b[back] != 1) broken("two shapes do not broadcast");
    shape[back] = a[back] == 1 ? b[back] : a[back];
  }
  return bounded(shape);
}

void check_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
  if (query.rank() != 4 || key.rank() != 4 || value.rank() != 4 || query.numel() == 0 || key.numel() == 0 ||
      value.numel() == 0 || query.size(1) % key.size(1) != 0 || query.size(3) != key.size(3) ||
      key.shape().without(3) != value.shape().without(3) || query.size(0) != key.size(0)) {
    broken("queries, keys and values do not fit");
  }
  const Shape scores = bounded(query.shape().with(3, key.size(2)));
  bounded(scores.with(2, std::max(query.size(2), key.size(2))).with(3, std::max(query.size(3), value.size(3))));
  if (mask && mask.rank() == 4 && broadcast(mask.shape(), scores) != scores) broken("the mask does not fit");
  if (mask && mask.requires_grad()) broken("the mask is trained, which only eager attention is modelled for");
}

}  // namespace memplan::learned
