// The public tensor expressions. The IR trusts its callers, so every misuse is caught here.
#include <algorithm>

#include "expr/walk.hpp"
#include "ir/builder.hpp"
#include "ir/graph.hpp"
#include "runtime/te_access.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::te {
namespace {

using expr::Op;
using runtime::Access;
using Definition = std::shared_ptr<const void>;

/// The one definition whose indices the operands use, or null.
Definition common_definition(const std::vector<Expr>& operands, Definition common = nullptr) {
  for (const Expr& operand : operands) {
    const Definition& own = Access::definition_of(operand);
    if (own && common && own != common) {
      fail<ArgumentError>(
          "an expression uses the indices of another tensor's definition; define that tensor first, and load "
          "from it");
    }
    if (own) common = own;
  }
  return common;
}

bool is_number(expr::Type type) {
  return type != ElementType::boolean && bit_size(type.element) >= 8 &&
         !(is_float(type) && bit_size(type.element) == 8);
}
bool is_real(expr::Type type) { return is_number(type) && is_float(type); }
bool is_boolean(expr::Type type) { return type == ElementType::boolean; }
bool is_anything(expr::Type /*type*/) { return true; }

/// The type of two operands, of which a literal gives way to the other.
expr::Type common_type(Op op, const expr::Expr& a, const expr::Expr& b) {
  const auto gives_way = [](const expr::Expr& value, expr::Type other) {
    return value.op() == Op::literal &&
           (value.type() == expr::kIndex || (value.type() == ElementType::float64 && is_float(other)));
  };
  if (a.type() == b.type() || gives_way(b, a.type())) return a.type();
  if (gives_way(a, b.type())) return b.type();
  fail<ArgumentError>("{} has operands of the types {} and {}; cast one of them", op, a.type(), b.type());
}

Expr apply(Op op, bool (*accepts)(expr::Type), const std::vector<Expr>& operands) {
  std::vector<expr::Expr> values;
  for (const Expr& operand : operands) values.push_back(Access::inner(operand));
  const expr::Type type = common_type(op, values[std::max<size_t>(values.size(), 2) - 2], values.back());
  if (!accepts(type)) fail<ArgumentError>("{} is not defined on {}; cast its operands", op, type);
  if (type == expr::kIndex && (op == Op::divide || op == Op::remainder))
    op = op == Op::divide ? Op::floor_divide : Op::floor_modulo;
  return Access::wrap(expr::apply(op, std::move(values)), common_definition(operands));
}

std::vector<Expr> wrapped(const ir::Indices& values, const Definition& definition) {
  std::vector<Expr> result;
  for (const expr::Expr& value : values) result.push_back(Access::wrap(value, definition));
  return result;
}

ir::Shape checked_shape(const Shape& shape) {
  constexpr size_t kMostAxes = 16;
  if (shape.size() > kMostAxes) fail<ArgumentError>("a shape may have at most {} axes", kMostAxes);
  ir::Shape sizes;
  for (const Expr& each : shape) {
    const expr::Expr& size = Access::inner(each);
    if (size.type() != expr::kIndex || !size.is_dimension() || expr::example_value(size) < 0 ||
        expr::example_value(size) >= INT32_MAX) {
      fail<ArgumentError>(
          "{} is not a size: it must follow from whole numbers and other sizes, and be from 0 to {}", size,
          INT32_MAX - 1);
    }
    sizes.push_back(max(size, 0));
  }
  return sizes;
}

expr::Expr checked_body(const Expr& body, const Definition& definition) {
  common_definition({body}, definition);
  const expr::Expr& value = Access::inner(body);
  if (ir::Tensor(value.type().element, {}, ir::Map{value}).operands().size() > ir::kMostOperands) {
    fail<ArgumentError>("one definition may read at most {} tensors; combine them in steps",
                        ir::kMostOperands);
  }
  return value;
}

void require_numbers(ElementType type) {
  if (bit_size(type) == 0) fail<ArgumentError>("tensor expressions are of numbers, not strings");
}

}  // namespace

Expr::Expr(int64_t value) : Expr(Access::wrap(value)) {}
Expr::Expr(double value) : Expr(Access::wrap(value)) {}

Expr operator+(const Expr& a, const Expr& b) { return apply(Op::add, is_number, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return apply(Op::subtract, is_number, {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return apply(Op::multiply, is_number, {a, b}); }
Expr operator/(const Expr& a, const Expr& b) { return apply(Op::divide, is_number, {a, b}); }
Expr operator%(const Expr& a, const Expr& b) { return apply(Op::remainder, is_number, {a, b}); }
Expr operator-(const Expr& a) { return apply(Op::negate, is_number, {a}); }
Expr min(const Expr& a, const Expr& b) { return apply(Op::min, is_number, {a, b}); }
Expr max(const Expr& a, const Expr& b) { return apply(Op::max, is_number, {a, b}); }
Expr abs(const Expr& a) { return apply(Op::abs, is_number, {a}); }

Expr operator<(const Expr& a, const Expr& b) { return apply(Op::less, is_number, {a, b}); }
Expr operator<=(const Expr& a, const Expr& b) { return apply(Op::less_equal, is_number, {a, b}); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr equal(const Expr& a, const Expr& b) { return apply(Op::equal, is_anything, {a, b}); }
Expr operator&&(const Expr& a, const Expr& b) { return apply(Op::logical_and, is_boolean, {a, b}); }
Expr operator||(const Expr& a, const Expr& b) { return apply(Op::logical_or, is_boolean, {a, b}); }
Expr operator!(const Expr& a) { return apply(Op::logical_not, is_boolean, {a}); }

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  if (!is_boolean(Access::inner(condition).type()))
    fail<ArgumentError>("the condition of a select must be a boolean");
  return apply(Op::select, is_anything, {condition, if_true, if_false});
}

Expr cast(ElementType type, const Expr& a) {
  require_numbers(type);
  return Access::wrap(expr::rounding_cast(type, Access::inner(a)), Access::definition_of(a));
}

Expr pow(const Expr& base, const Expr& exponent) { return apply(Op::power, is_real, {base, exponent}); }
Expr sqrt(const Expr& a) { return apply(Op::sqrt, is_real, {a}); }
Expr exp(const Expr& a) { return apply(Op::exp, is_real, {a}); }
Expr log(const Expr& a) { return apply(Op::log, is_real, {a}); }
Expr sin(const Expr& a) { return apply(Op::sin, is_real, {a}); }
Expr cos(const Expr& a) { return apply(Op::cos, is_real, {a}); }
Expr tanh(const Expr& a) { return apply(Op::tanh, is_real, {a}); }
Expr erf(const Expr& a) { return apply(Op::erf, is_real, {a}); }
Expr floor(const Expr& a) { return apply(Op::floor, is_real, {a}); }

ElementType Tensor::type() const { return state_->value.type(); }
Shape Tensor::shape() const { return wrapped(state_->value.shape(), nullptr); }

Expr Tensor::operator()(const Indices& at) const {
  if (at.size() != state_->value.rank())
    fail<ArgumentError>("a tensor of {} axes is read at {} indices", state_->value.rank(), at.size());
  ir::Indices indices;
  for (const Expr& each : at) {
    const expr::Expr& index = Access::inner(each);
    if (!is_integer(index.type().element))
      fail<ArgumentError>("an index is a {}; cast it to an integer", index.type());
    indices.push_back(expr::cast(expr::kIndex, index));
  }
  return Access::wrap(state_->value(indices), common_definition(at));
}

/// Until a session numbers them, placeholders differ by a digest of their names.
Tensor placeholder(const std::string& name, ElementType type, const std::vector<int64_t>& shape) {
  require_numbers(type);
  if (name.empty()) fail<ArgumentError>("a placeholder needs a name");
  const size_t key = digest_of(std::as_bytes(std::span(name))).low;
  return Access::wrap(ir::input(key, type, checked_shape({shape.begin(), shape.end()})).with_origin(name));
}

Tensor constant(const Value& value) {
  if (!is_numeric_tensor(value)) fail<ArgumentError>("a constant must be a tensor of numbers");
  return Access::wrap(ir::constant(deep_copy(value)));
}

Tensor compute(const Shape& shape, const std::function<Expr(const Indices&)>& element) {
  const Definition definition = std::make_shared<char>();
  return Access::wrap(ir::map(checked_shape(shape), [&](const ir::Indices& at) {
    return checked_body(element(wrapped(at, definition)), definition);
  }));
}

Tensor reduce(Reducer reducer, const Shape& shape, const Shape& extents,
              const std::function<Expr(const Indices&, const Indices&)>& term) {
  const Definition definition = std::make_shared<char>();
  const ir::Shape own = checked_shape(shape);
  const ir::Shape reduced = checked_shape(extents);
  const expr::Expr body = checked_body(
      term(wrapped(ir::axes_of(own), definition), wrapped(ir::axes_of(reduced, own.size()), definition)),
      definition);
  if (!is_number(body.type()))
    fail<ArgumentError>("a reduction of {} is not defined; cast its terms", body.type());
  // A sum of products is kept as one, so that it is tiled.
  if (reducer == Reducer::sum && body.op() == Op::multiply && is_float(body.type()) && body[0].uses_data() &&
      body[1].uses_data()) {
    return Access::wrap(
        ir::contract(own, reduced, [&](const auto&, const auto&) { return ir::Factors{body[0], body[1]}; }));
  }
  static_assert(static_cast<int>(Reducer::max) == static_cast<int>(ir::Reducer::max));
  return Access::wrap(ir::reduce(static_cast<ir::Reducer>(reducer), own, reduced,
                                 [&](const auto&, const auto&) { return expr::Expr(body); }));
}

std::string to_string(const Tensor& tensor) {
  size_t inputs = 0;
  const auto numbered = [&](const ir::Tensor& part) {
    return part.as<ir::Input>() == nullptr
               ? part
               : ir::input(inputs++, part.type(), part.shape()).with_origin(part.origin());
  };
  return to_string(ir::transform({.outputs = {Access::inner(tensor)}}, numbered));
}

}  // namespace pumice::te
