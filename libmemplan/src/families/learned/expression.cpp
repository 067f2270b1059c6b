#include "families/learned/expression.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "base/errors.h"
#include "base/text.h"

namespace memplan::learned {

using Arguments = std::span<const Expression>;

struct Expression::Operator {
  std::string_view name;
  std::size_t least;
  std::size_t most;
  Term (*evaluate)(Arguments operands, const Scope& scope);
};

namespace {

constexpr std::size_t any_count = 4096;

Term flag(bool value) { return Term(value ? 1.0 : 0.0); }

std::span<const Value> items_of(const Term& term) {
  const auto* items = term.kind == Term::Kind::tree ? term.tree->get<Value::Array>() : nullptr;
  return items != nullptr ? std::span(*items) : std::span<const Value>();
}

bool is_list(const Term& term) { return term.kind == Term::Kind::tree && term.tree->get<Value::Array>() != nullptr; }

bool are_equal(const Term& a, const Term& b) {
  if (a.kind != b.kind) return false;
  if (a.kind != Term::Kind::tree) return a.number == b.number && a.text == b.text;
  const auto same = [](const Value& x, const Value& y) { return are_equal(Term(x), Term(y)); };
  return is_list(a) && is_list(b) && std::ranges::equal(items_of(a), items_of(b), same);
}

std::span<const Value>::iterator find_in(std::span<const Value> items, const Term& item) {
  return std::ranges::find_if(items, [&](const Value& each) { return are_equal(Term(each), item); });
}

Term finite(double value) { return std::isfinite(value) ? Term(value) : Term(); }

template <auto Combine>
Term of_numbers(Arguments operands, const Scope& scope) {
  Term total = operands[0](scope);
  for (const Expression& operand : operands.subspan(1)) {
    const Term next = operand(scope);
    if (total.kind != Term::Kind::number || next.kind != Term::Kind::number) return {};
    total = finite(Combine(total.number, next.number));
  }
  return total;
}

template <auto Change>
Term of_number(Arguments operands, const Scope& scope) {
  const Term term = operands[0](scope);
  return term.kind == Term::Kind::number ? Term(Change(term.number)) : Term();
}

Term equal(Arguments operands, const Scope& scope) {
  const Term a = operands[0](scope);
  const Term b = operands[1](scope);
  return a.kind == Term::Kind::failed || b.kind == Term::Kind::failed ? Term() : flag(are_equal(a, b));
}

Term negation(Arguments operands, const Scope& scope) {
  const Term term = operands[0](scope);
  return term.kind == Term::Kind::failed ? term : flag(!term.is_true());
}

Term all_of(Arguments operands, const Scope& scope) {
  return flag(std::ranges::all_of(operands, [&](const Expression& each) { return each.holds(scope); }));
}

Term any_of(Arguments operands, const Scope& scope) {
  return flag(std::ranges::any_of(operands, [&](const Expression& each) { return each.holds(scope); }));
}

Term first_that_holds(Arguments operands, const Scope& scope) {
  for (std::size_t i = 0; i + 1 < operands.size(); i += 2) {
    if (operands[i].holds(scope)) return operands[i + 1](scope);
  }
  return operands.back()(scope);
}

Term first_not_null(Arguments operands, const Scope& scope) {
  const Term first = operands[0](scope);
  return first.kind == Term::Kind::null ? operands[1](scope) : first;
}

Term is_null(Arguments operands, const Scope& scope) {
  const Term term = operands[0](scope);
  return term.kind == Term::Kind::failed ? term : flag(term.kind == Term::Kind::null);
}

Term length(Arguments operands, const Scope& scope) {
  const Term term = operands[0](scope);
  if (term.kind != Term::Kind::text && !is_list(term)) return {};
  return Term(static_cast<double>(term.kind == Term::Kind::text ? term.text.size() : items_of(term).size()));
}

// As Python's, so that a negative one counts from the end.
std::optional<std::size_t> index_in(const Term& index, std::size_t size) {
  const double place = index.number < 0 ? index.number + static_cast<double>(size) : index.number;
  if (index.kind != Term::Kind::number || place < 0 || place >= static_cast<double>(size)) return std::nullopt;
  return static_cast<std::size_t>(place);
}

Term item_at(Arguments operands, const Scope& scope) {
  const Term items = operands[0](scope);
  const auto index =
      index_in(operands[1](scope), items.kind == Term::Kind::text ? items.text.size() : items_of(items).size());
  if (!index) return {};
  return items.kind == Term::Kind::text ? Term(items.text.substr(*index, 1)) : Term(items_of(items)[*index]);
}

Term is_in(Arguments operands, const Scope& scope) {
  const Term items = operands[1](scope);
  return is_list(items) ? flag(find_in(items_of(items), operands[0](scope)) != items_of(items).end()) : Term();
}

Term place_of(Arguments operands, const Scope& scope) {
  const std::span<const Value> items = items_of(operands[0](scope));
  const auto found = find_in(items, operands[1](scope));
  return found != items.end() ? Term(static_cast<double>(found - items.begin())) : Term();
}

Term holds_just(Arguments operands, const Scope& scope) {
  const std::span<const Value> items = items_of(operands[0](scope));
  std::size_t listed = 0;
  for (const Expression& kind : operands.subspan(1)) {
    const Term wanted = kind(scope);
    const auto count = std::ranges::count_if(items, [&](const Value& item) { return are_equal(Term(item), wanted); });
    if (count == 0) return flag(false);
    listed += static_cast<std::size_t>(count);
  }
  return flag(listed == items.size());
}

Term recurs(Arguments operands, const Scope& scope) {
  const std::span<const Value> items = items_of(operands[0](scope));
  const auto index = index_in(operands[1](scope), items.size());
  const Term end = operands[2](scope);
  if (!index || end.kind != Term::Kind::number) return {};
  const std::span<const Value> later = items.subspan(*index + 1);
  const auto next = find_in(later, Term(items[*index]));
  return flag(next != later.end() &&
              static_cast<double>(*index + 1) + static_cast<double>(next - later.begin()) < end.number);
}

// In `per_layer_config`, whose keys are the layers' numbers as text.
Term overridden(Arguments operands, const Scope& scope) {
  const Term table = operands[0](scope);
  const auto* layers = table.kind == Term::Kind::tree ? table.tree->get<Value::Object>() : nullptr;
  const double wanted = operands[1](scope).number;
  for (const auto& [layer, own] : layers != nullptr ? std::span(*layers) : std::span<const Value::Member>()) {
    const Value* value = own.find(operands[2].text());
    if (value != nullptr && parse_number(layer) == wanted) return Term(*value);
  }
  return Term(Value());
}

const Geometry* geometry_of(const Expression& tensor, const Scope& scope) {
  const auto index = index_in(tensor(scope), scope.tensors.size());
  if (!index) return nullptr;
  const std::optional<Geometry>& known = scope.tensors[*index];
  return known ? &*known : nullptr;
}

Term size_of_tensor(Arguments operands, const Scope& scope) {
  const Geometry* tensor = geometry_of(operands[0], scope);
  if (tensor == nullptr) return {};
  const auto axis = index_in(operands[1](scope), static_cast<std::size_t>(tensor->shape.rank()));
  return axis ? Term(static_cast<double>(tensor->shape[static_cast<int>(*axis)])) : Term();
}

Term dtype_of_tensor(Arguments operands, const Scope& scope) {
  const Geometry* tensor = geometry_of(operands[0], scope);
  return tensor != nullptr ? Term(name_of(tensor->dtype)) : Term();
}

Term counted(std::int64_t value) { return value < 0 ? Term() : Term(static_cast<double>(value)); }

constexpr auto operators = std::to_array<Expression::Operator>({
    {"+", 2, 2, of_numbers<std::plus{}>},
    {"-", 2, 2, of_numbers<std::minus{}>},
    {"*", 2, 2, of_numbers<std::multiplies{}>},
    {"/", 2, 2, of_numbers<[](double a, double b) { return b != 0 ? a / b : HUGE_VAL; }>},
    {"//", 2, 2, of_numbers<[](double a, double b) { return b != 0 ? std::floor(a / b) : HUGE_VAL; }>},
    {"%", 2, 2, of_numbers<[](double a, double b) { return b != 0 ? a - b * std::floor(a / b) : HUGE_VAL; }>},
    {"**", 2, 2, of_numbers<[](double a, double b) { return std::pow(a, b); }>},
    {"<", 2, 2, of_numbers<[](double a, double b) { return a < b ? 1.0 : 0.0; }>},
    {"min", 2, any_count, of_numbers<[](double a, double b) { return std::min(a, b); }>},
    {"max", 2, any_count, of_numbers<[](double a, double b) { return std::max(a, b); }>},
    {"int", 1, 1, of_number<[](double a) { return std::trunc(a); }>},
    {"ceil", 1, 1, of_number<[](double a) { return std::ceil(a); }>},
    {"round", 1, 1, of_number<[](double a) { return std::nearbyint(a); }>},
    {"==", 2, 2, equal},
    {"is", 2, 2, equal},
    {"not", 1, 1, negation},
    {"and", 1, any_count, all_of},
    {"or", 1, any_count, any_of},
    {"if", 1, any_count, first_that_holds},
    {"else", 2, 2, first_not_null},
    {"null", 1, 1, is_null},
    {"len", 1, 1, length},
    {"at", 2, 2, item_at},
    {"in", 2, 2, is_in},
    {"find", 2, 2, place_of},
    {"holds_just", 1, 64, holds_just},
    {"recurs", 3, 3, recurs},
    {"override", 3, 3, overridden},
    {"size", 2, 2, size_of_tensor},
    {"dtype", 1, 1, dtype_of_tensor},
    {"unknown", 0, 0, [](Arguments, const Scope&) { return Term(); }},
    {"$layer", 0, 0, [](Arguments, const Scope& scope) { return counted(scope.layer); }},
    {"$rows", 0, 0, [](Arguments, const Scope& scope) { return counted(scope.rows); }},
    {"$tokens", 0, 0, [](Arguments, const Scope& scope) { return counted(scope.tokens); }},
    {"$padded", 0, 0, [](Arguments, const Scope& scope) { return flag(scope.padded); }},
    {"$attention", 0, 0, [](Arguments, const Scope& scope) { return Term(scope.attention); }},
    {"$dtype", 0, 0, [](Arguments, const Scope& scope) { return Term(name_of(scope.dtype)); }},
});

const Expression::Operator& operator_named(std::string_view name, std::size_t operands) {
  const auto* found = std::ranges::find(operators, name, &Expression::Operator::name);
  if (found == operators.end()) throw InputError("has the unknown operator " + quote(name));
  if (operands < found->least || operands > found->most) throw InputError("has the wrong operands for " + quote(name));
  return *found;
}

}  // namespace

Term::Term(const Value& value) : kind(Kind::null) {
  if (const auto* flag = value.get<bool>()) {
    *this = Term(*flag ? 1.0 : 0.0);
  } else if (const auto* whole = value.get<std::int64_t>()) {
    *this = Term(static_cast<double>(*whole));
  } else if (const auto* real = value.get<double>()) {
    *this = finite(*real);
  } else if (const auto* words = value.get<std::string>()) {
    *this = Term(std::string_view(*words));
  } else if (!value.is_null()) {
    kind = Kind::tree;
    tree = &value;
  }
}

bool Term::is_true() const { return number != 0 || !text.empty() || !items_of(*this).empty(); }

Value Term::as_value() const {
  if (kind == Kind::tree) return *tree;
  return kind == Kind::number ? Value(number) : kind == Kind::text ? Value(text) : Value();
}

Expression::Expression(const Value& json, std::vector<std::string>& names) : constant_(Value()) {
  if (const auto* name = json.get<std::string>()) {
    if (name->starts_with('$')) {
      operator_ = &operator_named(*name, 0);
      return;
    }
    name_ = static_cast<std::size_t>(std::ranges::find(names, *name) - names.begin());
    if (*name_ == any_count) throw InputError("reads too many names");
    if (*name_ == names.size()) names.push_back(*name);
    return;
  }
  if (json.get<Value::Object>() != nullptr) throw InputError("has an object for an expression");
  const auto* items = json.get<Value::Array>();
  if (items == nullptr) {
    constant_ = json;
    return;
  }
  const std::string* head = items->empty() ? nullptr : items->front().get<std::string>();
  if (head == nullptr) throw InputError("has an expression with no operator");
  if (*head == "text" && items->size() == 2) {
    constant_ = items->back();
    return;
  }
  for (const Value& item : std::span(*items).subspan(1)) operands_.emplace_back(item, names);
  if (*head != "list") {
    operator_ = &operator_named(*head, operands_.size());
    return;
  }
  Value::Array constants;
  for (Expression& operand : operands_) constants.push_back(std::move(operand.constant_));
  constant_ = std::move(constants);
  operands_.clear();
}

Term Expression::operator()(const Scope& scope) const {
  if (operator_ != nullptr) return operator_->evaluate(operands_, scope);
  if (name_) return *name_ < scope.names.size() ? scope.names[*name_] : Term();
  return Term(constant_);
}

std::string_view Expression::text() const {
  const auto* words = constant_.get<std::string>();
  return words != nullptr ? std::string_view(*words) : std::string_view();
}

void Expression::collect_names(std::vector<std::size_t>& found) const {
  if (name_ && std::ranges::count(found, *name_) == 0) found.push_back(*name_);
  for (const Expression& operand : operands_) operand.collect_names(found);
}

}  // namespace memplan::learned
