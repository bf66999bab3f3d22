// Scalar expressions. One immutable DAG type represents tensor dimensions, indices and the arithmetic of
// operators.
//
// A node is identified by a digest (a 128-bit hash) of its contents. So expressions compare and hash in
// constant time, as interned expressions would, but there is no global table to own or lock. Every function
// that builds an expression also simplifies it.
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

/// The range of values that an integer expression can take, with both ends included. For an expression of the
/// index type, INT64_MIN and INT64_MAX mean "unbounded".
struct Interval {
  int64_t low = INT64_MIN;
  int64_t high = INT64_MAX;
};

class Expr {
 public:
  /// An integer literal. In a binary operation such as `x + 1` the literal takes the type of the other
  /// operand; on its own it has the index type.
  template <std::integral T>
  Expr(T value) : Expr(kIndex, Scalar{.integer = static_cast<int64_t>(value)}) {}
  /// A floating-point literal. In a binary operation such as `x * 0.5` the literal takes the float type of
  /// the other operand; on its own it is a float64.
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
  /// The tensor that this expression reads, if the expression is a load.
  [[nodiscard]] const std::shared_ptr<const Source>& source() const;

  /// A bit mask of the loop axes that the value depends on: bit n is set for axis n.
  [[nodiscard]] uint64_t axes() const;
  /// Whether the value depends on a load or a variable.
  [[nodiscard]] bool uses_data() const;
  [[nodiscard]] bool uses_symbols() const;
  /// Whether the value depends on no loop axis and no data, only on symbols (dynamic sizes) and literals, so
  /// that the host can compute it before a run.
  [[nodiscard]] bool is_dimension() const { return axes() == 0 && !uses_data(); }
  /// `depth` is the number of nodes on the longest path to a leaf. `tree_size` is the number of nodes if the
  /// DAG were expanded into a tree, counting a shared node at each use; it saturates instead of overflowing.
  [[nodiscard]] int depth() const;
  [[nodiscard]] int tree_size() const;
  /// The range of values that the expression can take. Meaningful only for integers, indices and booleans.
  [[nodiscard]] Interval bounds() const;

  /// Whether the two expressions are structurally identical. To build an expression that compares two values,
  /// use `equal` instead.
  bool operator==(const Expr& other) const { return digest() == other.digest(); }

 private:
  std::shared_ptr<const Node> node_;
};

/// The interface through which a load sees the tensor that it reads. The IR's tensors derive from this class.
class Source {
 public:
  Source() = default;
  Source(const Source&) = default;
  Source& operator=(const Source&) = default;
  virtual ~Source() = default;

  [[nodiscard]] virtual Digest digest() const = 0;
  [[nodiscard]] virtual ElementType element_type() const = 0;
  /// The element at `indices` as a literal if it is known at compile time, and otherwise nothing.
  [[nodiscard]] virtual std::optional<Expr> known_element(std::span<const Expr> indices) const = 0;
};

inline constexpr int kMostAxes = 64;

/// A size that is known only at run time, from 0 to 2^31 - 1. `example` is the symbol's value in the run that
/// is being compiled.
Expr symbol(int number, int64_t example);
/// A loop index that runs from 0 to `extent` - 1. Each tensor definition numbers its own axes from 0.
Expr axis(int number, const Expr& extent);
/// A placeholder for a value that the surrounding kernel supplies, such as the result of a reduction.
Expr variable(int number, Type type);
/// Reads the element of `source` at `indices`. An index out of range is safe and gives an unspecified value,
/// so padding can be written as a `select` around an unconditional load.
Expr load(std::shared_ptr<const Source> source, std::vector<Expr> indices);

/// The literal `value`, cast to `type`.
Expr literal(Type type, const Expr& value);
Expr boolean(bool value);
/// The lowest and the highest value of a type. For float types that have infinities, these are the
/// infinities.
Expr lowest(Type type);
Expr highest(Type type);

/// Builds the operation `op`, whose meaning is in op.hpp. All operands must have the same type, apart from
/// the condition of a select.
Expr apply(Op op, std::vector<Expr> operands);
/// Converts `value` to `type`. A float that becomes an integer is truncated and saturates. An integer that
/// does not fit wraps, except that a cast to the index type saturates at 32 bits. A cast to float16 or
/// bfloat16 does not round: the result keeps float32's precision and range.
Expr cast(Type type, const Expr& value);
/// Like `cast`, except that a float16 or bfloat16 result is really rounded to that type. This is what a model
/// or a user means by a cast.
Expr rounding_cast(Type type, const Expr& value);
/// Reinterprets the bits of `value` as another element type of the same width.
Expr bit_cast(ElementType type, const Expr& value);

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
/// On indices, `/` and `%` round the quotient down, and the divisor must be positive or a literal. On other
/// integers they truncate the quotient toward zero, as ONNX's Div does.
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

/// Prints an expression. The callback `name_source` gives the name to print for each tensor that is loaded.
std::string to_string(const Expr& expression, const std::function<std::string(const Source&)>& name_source);
std::string to_string(const Expr& expression);

}  // namespace pumice::expr

template <>
struct std::hash<pumice::expr::Expr> {
  size_t operator()(const pumice::expr::Expr& expression) const { return expression.digest().low; }
};
