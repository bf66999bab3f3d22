#include "expr/op.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "expr/node.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/float_format.hpp"
#include "support/quick_floats.hpp"

namespace pumice::expr {
namespace {

using Operands = std::span<const Scalar* const>;
using Results = std::span<Scalar>;

/// Applies `function` to each element of the operands, which are read as the C++ type `In`. A floating-point
/// result is rounded to `Real` and stored in `Scalar::real`, and any other result in `Scalar::integer`.
template <class In, class Real = double, class Function>
void each(Operands operands, Results results, Function function) {
  const auto read = [](const Scalar& value) {
    if constexpr (std::is_floating_point_v<In>) {
      return value.real;
    } else {
      return static_cast<In>(value.integer);
    }
  };
  const auto write = [](Scalar& result, auto value) {
    if constexpr (std::is_floating_point_v<decltype(value)>) {
      result.real = static_cast<Real>(value);
    } else {
      result.integer = static_cast<int64_t>(value);
    }
  };
  const Scalar* first = operands.front();
  const Scalar* last = operands.back();
  for (size_t i = 0; i < results.size(); ++i) {
    if constexpr (std::is_invocable_v<Function, In>) {
      write(results[i], function(read(first[i])));
    } else {
      write(results[i], function(read(first[i]), read(last[i])));
    }
  }
}

void round_to_type(ElementType type, Operands operands, Results results) {
  LimitCheck check(kLargestHalf);
  for (const Scalar& value : std::span(operands.front(), results.size())) check.take(value.real);
  if (type == ElementType::float16 && !check.is_exceeded())
    return each<double>(operands, results, [](double a) { return NearestHalf(a).value(); });
  each<double>(operands, results, [type](double a) { return rounded_to(type, a); });
}

template <class Real>
void compute_floats(Op op, Operands operands, Results results) {
  const auto with = [&](auto function) { each<double, Real>(operands, results, function); };
  switch (op) {
    case Op::add: return with([](double a, double b) { return a + b; });
    case Op::subtract: return with([](double a, double b) { return a - b; });
    case Op::multiply: return with([](double a, double b) { return a * b; });
    case Op::divide:
    case Op::divide_exactly: return with([](double a, double b) { return a / b; });
    case Op::remainder: return with([](double a, double b) { return std::fmod(a, b); });
    case Op::power: return with([](double a, double b) { return std::pow(a, b); });
    case Op::min: return with([](double a, double b) { return a < b || std::isnan(a) ? a : b; });
    case Op::max: return with([](double a, double b) { return a > b || std::isnan(a) ? a : b; });
    case Op::negate: return with([](double a) { return -a; });
    case Op::abs: return with([](double a) { return std::abs(a); });
    case Op::less: return with([](double a, double b) { return a < b; });
    case Op::less_equal: return with([](double a, double b) { return a <= b; });
    case Op::equal: return with([](double a, double b) { return a == b; });
    case Op::is_nan: return with([](double a) { return std::isnan(a); });
    case Op::floor: return with([](double a) { return std::floor(a); });
    case Op::ceil: return with([](double a) { return std::ceil(a); });
    case Op::round: return with([](double a) { return std::nearbyint(a); });
    case Op::sqrt: return with([](double a) { return std::sqrt(a); });
    case Op::exp: return with([](double a) { return std::exp(a); });
    case Op::log: return with([](double a) { return std::log(a); });
    case Op::expm1: return with([](double a) { return std::expm1(a); });
    case Op::log1p: return with([](double a) { return std::log1p(a); });
    case Op::atan: return with([](double a) { return std::atan(a); });
    case Op::tanh: return with([](double a) { return std::tanh(a); });
    case Op::erf: return with([](double a) { return std::erf(a); });
    case Op::sin: return with([](double a) { return std::sin(a); });
    case Op::cos: return with([](double a) { return std::cos(a); });
    default: fail<InternalError>("{} is not defined on floats", op);
  }
}

template <class T>
T truncated_quotient(T a, T b) {
  if (std::is_signed_v<T> && b == T(-1)) return static_cast<T>(0 - static_cast<uint64_t>(a));
  return b == 0 ? 0 : a / b;
}

template <class T>
T truncated_remainder(T a, T b) {
  return b == 0 || (std::is_signed_v<T> && b == T(-1)) ? 0 : a % b;
}

template <class T>
bool rounds_up_when_truncated(T a, T b) {
  const T rest = truncated_remainder(a, b);
  return rest != 0 && (rest > 0) != (b > 0);
}

template <class T>
uint64_t integer_power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 == 0 ? 1 : base) : 0;
  }
  uint64_t result = 1;
  for (auto square = static_cast<uint64_t>(base); exponent != 0; exponent /= 2, square *= square) {
    if (exponent % 2 != 0) result *= square;
  }
  return result;
}

/// Computes an integer operation in 64 bits. T is uint64_t for uint64 operands, and int64_t for all others.
template <class T>
void compute_integers(Op op, Operands operands, Results results) {
  const auto with = [&](auto function) { each<T>(operands, results, function); };
  switch (op) {
    case Op::add: return with([](uint64_t a, uint64_t b) { return a + b; });
    case Op::subtract: return with([](uint64_t a, uint64_t b) { return a - b; });
    case Op::multiply: return with([](uint64_t a, uint64_t b) { return a * b; });
    case Op::divide:
    case Op::divide_exactly: return with([](T a, T b) { return truncated_quotient(a, b); });
    case Op::remainder: return with([](T a, T b) { return truncated_remainder(a, b); });
    case Op::power: return with([](T a, T b) { return integer_power(a, b); });
    case Op::min: return with([](T a, T b) { return std::min(a, b); });
    case Op::max: return with([](T a, T b) { return std::max(a, b); });
    case Op::negate: return with([](uint64_t a) { return 0 - a; });
    case Op::abs:
      return with([](T a) { return a > 0 ? static_cast<uint64_t>(a) : 0 - static_cast<uint64_t>(a); });
    case Op::floor_divide:
      return with([](T a, T b) { return truncated_quotient(a, b) - T(rounds_up_when_truncated(a, b)); });
    case Op::floor_modulo:
      return with(
          [](T a, T b) { return truncated_remainder(a, b) + (rounds_up_when_truncated(a, b) ? b : 0); });
    case Op::less: return with([](T a, T b) { return a < b; });
    case Op::less_equal: return with([](T a, T b) { return a <= b; });
    case Op::equal: return with([](T a, T b) { return a == b; });
    case Op::shift_left: return with([](uint64_t a, uint64_t b) { return b < 64 ? a << b : 0; });
    case Op::shift_right: return with([](uint64_t a, uint64_t b) { return b < 64 ? a >> b : 0; });
    case Op::bit_xor: return with([](T a, T b) { return a ^ b; });
    case Op::bit_and:
    case Op::logical_and: return with([](T a, T b) { return a & b; });
    case Op::bit_or:
    case Op::logical_or: return with([](T a, T b) { return a | b; });
    case Op::logical_not: return with([](T a) { return a ^ 1; });
    default: fail<InternalError>("{} is not defined on integers", op);
  }
}

int64_t saturated_integer(double value, Type type) {
  if (std::isnan(value)) return 0;
  if (type == ElementType::uint64) {
    return value >= 0x1p64 ? -1 : static_cast<int64_t>(static_cast<uint64_t>(std::max(value, 0.0)));
  }
  const Interval range = range_of(type.is_index ? ElementType::int32 : type);
  if (value >= static_cast<double>(range.high)) return range.high;
  return value <= static_cast<double>(range.low) ? range.low : static_cast<int64_t>(value);
}

template <class In>
void compute_cast(Type type, Operands operands, Results results) {
  const auto with = [&](auto function) { each<In>(operands, results, function); };
  if (type == ElementType::boolean) return with([](In a) { return a != 0; });
  if (type == ElementType::float64) return with([](In a) { return static_cast<double>(a); });
  if (type == ElementType::float32) return with([](In a) { return static_cast<float>(a); });
  // An integer that is cast to a float narrower than float32 is first converted to float32, as on a GPU.
  using Wide = std::conditional_t<std::is_floating_point_v<In>, double, float>;
  if (is_16_bit_float(type.element)) return with([](In a) { return to_odd_float(static_cast<Wide>(a)); });
  if (is_float(type)) return with([to = type.element](In a) { return rounded_to(to, static_cast<Wide>(a)); });
  if constexpr (std::is_floating_point_v<In>) {
    with([type](double a) { return saturated_integer(a, type); });
  } else if (type.is_index) {
    with([](In a) { return std::clamp<In>(a, std::is_signed_v<In> ? INT32_MIN : 0, INT32_MAX); });
  } else {
    with([](In a) { return a; });
  }
}

void compute_bit_cast(ElementType to, ElementType from, const Scalar* operands, Results results) {
  // Splitting float32 takes every weight through these two casts. The processor's own conversions are far
  // faster than the loop below, but would change a signalling NaN.
  const std::span values(operands, results.size());
  if (from == ElementType::float32 && to == ElementType::uint32 &&
      std::ranges::none_of(values, [](const Scalar& value) { return std::isnan(value.real); }))
    return each<double>({&operands, 1}, results,
                        [](double a) { return std::bit_cast<uint32_t>(static_cast<float>(a)); });
  if (from == ElementType::uint32 && to == ElementType::float32 &&
      std::ranges::none_of(values,
                           [](const Scalar& value) { return (value.integer & INT32_MAX) > 0x7f800000; }))
    return each<uint32_t>({&operands, 1}, results, [](uint32_t a) { return std::bit_cast<float>(a); });
  const uint64_t mask = UINT64_MAX >> (64 - bit_size(to));
  for (size_t i = 0; i < results.size(); ++i) {
    const uint64_t bits =
        pumice::is_float(from) ? encode_float(from, operands[i].real) : operands[i].integer & mask;
    results[i] = pumice::is_float(to) ? Scalar{.real = decode_float(to, bits)}
                                      : Scalar{.integer = decode_integer(to, bits)};
  }
}

/// Wraps integers that were computed in 64 bits to the width of `type`.
void wrap(Type type, Results results) {
  const int spare_bits = 64 - bit_size(type.element);
  if (spare_bits == 0 || type == ElementType::boolean) return;
  const bool keeps_sign = is_signed(type.element);
  for (Scalar& result : results) {
    const uint64_t raised = static_cast<uint64_t>(result.integer) << spare_bits;
    result.integer =
        keeps_sign ? static_cast<int64_t>(raised) >> spare_bits : static_cast<int64_t>(raised >> spare_bits);
  }
}

template <class In>
void compute_on(Op op, Type type, Operands operands, Results results) {
  if (op == Op::cast) {
    compute_cast<In>(type, operands, results);
  } else if (op == Op::round_to_type) {
    round_to_type(type.element, operands, results);
  } else if constexpr (std::is_floating_point_v<In>) {
    (type == ElementType::float64 ? compute_floats<double> : compute_floats<float>)(op, operands, results);
  } else {
    compute_integers<In>(op, operands, results);
  }
}

}  // namespace

bool is_float(Type type) { return pumice::is_float(type.element); }

std::string_view to_string(Type type) { return type.is_index ? "index" : to_string(type.element); }

std::string_view to_string(Op op) {
  static constexpr std::array kNames{"literal",
                                     "symbol",
                                     "axis",
                                     "variable",
                                     "load",
                                     "cast",
                                     "bit_cast",
                                     "select",
                                     "add",
                                     "subtract",
                                     "multiply",
                                     "divide",
                                     "divide_exactly",
                                     "remainder",
                                     "power",
                                     "min",
                                     "max",
                                     "negate",
                                     "abs",
                                     "floor_divide",
                                     "floor_modulo",
                                     "bit_and",
                                     "bit_or",
                                     "bit_xor",
                                     "shift_left",
                                     "shift_right",
                                     "less",
                                     "less_equal",
                                     "equal",
                                     "is_nan",
                                     "logical_and",
                                     "logical_or",
                                     "logical_not",
                                     "floor",
                                     "ceil",
                                     "round",
                                     "round_to_type",
                                     "sqrt",
                                     "exp",
                                     "expm1",
                                     "log",
                                     "log1p",
                                     "tanh",
                                     "erf",
                                     "atan",
                                     "sin",
                                     "cos"};
  static_assert(kNames.size() == kOpCount);
  return kNames.at(static_cast<size_t>(op));
}

size_t operand_count(Op op) {
  if (op == Op::select) return 3;
  const bool is_unary =
      op <= Op::bit_cast || op == Op::negate || op == Op::abs || op == Op::is_nan || op >= Op::logical_not;
  return is_unary ? 1 : 2;
}

bool gives_boolean(Op op) { return op >= Op::less && op <= Op::logical_not; }

void compute(Op op, Type type, Type operand_type, Operands operands, Results results) {
  if (op == Op::select) {
    for (size_t i = 0; i < results.size(); ++i) results[i] = operands[operands[0][i].integer != 0 ? 1 : 2][i];
    return;
  }
  if (op == Op::bit_cast) return compute_bit_cast(type.element, operand_type.element, operands[0], results);
  if (is_float(operand_type)) {
    compute_on<double>(op, type, operands, results);
  } else if (operand_type == ElementType::uint64) {
    compute_on<uint64_t>(op, type, operands, results);
  } else {
    compute_on<int64_t>(op, type, operands, results);
  }
  if (!is_float(type)) wrap(type, results);
}

}  // namespace pumice::expr
