// Scalar expressions: one immutable DAG serves dimensions, indices and the maths of operators.
//
// A node is identified by a digest of its contents, so equal expressions compare and hash in constant time,
// as interned ones would, with no table to own or lock. Every constructor simplifies.
#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "expr/op.hpp"
#include "support/digest.hpp"

namespace pumice::expr {

class Source;
struct Node;

/// Both ends are included. For an index, the ends of int64_t stand for "unbounded".
struct Interval {
  int64_t low = INT64_MIN;
  int64_t high = INT64_MAX;
};

class Expr {
 public:
  /// A literal that takes the type of the operand beside it, as in `x + 1`; alone it is an index.
  template <std::integral T>
  Expr(T value) : Expr(kIndex, Scalar{.integer = static_cast<int64_t>(value)}) {}
  /// A literal that takes the type of the operand beside it, as in `x * 0.5`; alone it is a float64.
  Expr(double value) : Expr(ElementType::float64, Scalar{.real = value}) {}
  Expr(Type type, Scalar literal);
  explicit Expr(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  [[nodiscard]] Op op() const;
  [[nodiscard]] Type type() const;
  [[nodiscard]] const std::vector<Expr>& operands() const;
  const Expr& operator[](size_t position) const { return operands()[position]; }
  [[nodiscard]] const Digest& digest() const;

  /// A literal's value, or the number of a symbol, axis or variable.
  [[nodiscard]] Scalar payload() const;
  /// The value of an integer, index or boolean literal.
  [[nodiscard]] std::optional<int64_t> as_int() const;
  [[nodiscard]] std::optional<double> as_float() const;
  /// What a load reads.
  [[nodiscard]] const std::shared_ptr<const Source>& source() const;

  /// Bit n is set if the value depends on axis n.
  [[nodiscard]] uint64_t axes() const;
  /// Whether the value depends on a load or a variable.
  [[nodiscard]] bool uses_data() const;
  [[nodiscard]] bool uses_symbols() const;
  /// Whether the value follows from the symbols alone, so that the host can compute it.
  [[nodiscard]] bool is_dimension() const { return axes() == 0 && !uses_data(); }
  /// The nodes on its longest path, and those that a walk meets if it takes no note of shared ones. The
  /// second saturates.
  [[nodiscard]] int depth() const;
  [[nodiscard]] int tree_size() const;
  /// Meaningful for integers, indices and booleans.
  [[nodiscard]] Interval bounds() const;

  /// Whether the two are the same expression; `equal` builds a comparison.
  bool operator==(const Expr& other) const { return digest() == other.digest(); }

 private:
  std::shared_ptr<const Node> node_;
};

/// What a load reads. The IR's tensors derive from it.
class Source {
 public:
  Source() = default;
  Source(const Source&) = default;
  Source& operator=(const Source&) = default;
  virtual ~Source() = default;

  [[nodiscard]] virtual Digest digest() const = 0;
  [[nodiscard]] virtual ElementType element_type() const = 0;
  /// The element at `indices` as a literal, where that is known.
  [[nodiscard]] virtual std::optional<Expr> known_element(std::span<const Expr> indices) const = 0;
};

inline constexpr int kMostAxes = 64;

/// A dynamic dimension, from 0 to 2^31 - 1. `example` is its value in the run that is being compiled.
Expr symbol(int number, int64_t example);
/// An index that runs from 0 to `extent` - 1. Each definition numbers its own axes from 0.
Expr axis(int number, const Expr& extent);
/// A value that a kernel supplies, such as a finished sum.
Expr variable(int number, Type type);
/// An index out of range is safe and gives an unspecified value, so padding is a `select` around a load.
Expr load(std::shared_ptr<const Source> source, std::vector<Expr> indices);

/// The literal `value`, cast to `type`.
Expr literal(Type type, const Expr& value);
Expr boolean(bool value);
/// The ends of a type's range; infinities for the floats that have them.
Expr lowest(Type type);
Expr highest(Type type);

/// Any operation on operands of one type (the condition of a select aside). op.hpp has their meanings.
Expr apply(Op op, std::vector<Expr> operands);
/// Floats are truncated and saturate; integers wrap, except that a cast to an index saturates at 32 bits.
/// A float16 or bfloat16 result keeps float32's precision and range.
Expr cast(Type type, const Expr& value);
/// The same, but such a result is rounded: what a model or a user means by a cast.
Expr rounding_cast(Type type, const Expr& value);
/// The same bits as an element of another type of that width.
Expr bit_cast(ElementType type, const Expr& value);

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
/// On indices these round down, and the divisor must be positive or a literal. On other integers they
/// truncate, as ONNX's Div does.
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator&&(const Expr& a, const Expr& b);
Expr operator||(const Expr& a, const Expr& b);
Expr operator!(const Expr& a);

Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr clamp(const Expr& value, const Expr& low, const Expr& high);
Expr less(const Expr& a, const Expr& b);
Expr less_equal(const Expr& a, const Expr& b);
Expr equal(const Expr& a, const Expr& b);
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);
Expr ceil_div(const Expr& a, const Expr& b);
Expr round_up(const Expr& a, const Expr& multiple);
/// 0 <= index < extent.
Expr in_range(const Expr& index, const Expr& extent);
Expr product(std::span<const Expr> factors);

/// Whether simplification showed that the condition always holds.
bool proven(const Expr& condition);

/// `name_source` names what a load reads.
std::string to_string(const Expr& expression, const std::function<std::string(const Source&)>& name_source);
std::string to_string(const Expr& expression);

}  // namespace pumice::expr

template <>
struct std::hash<pumice::expr::Expr> {
  size_t operator()(const pumice::expr::Expr& expression) const { return expression.digest().low; }
};
