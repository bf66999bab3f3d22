// Tensor expressions: tensors defined by functions of their indices, and operators of your own made from
// them. docs/extending.md is the guide. Misuse throws ArgumentError.
#pragma once

#include <pumice/value.hpp>

#include <concepts>
#include <functional>
#include <map>
#include <variant>

namespace pumice {
namespace runtime {
/// Lets the library see inside the classes below.
struct Access;
}  // namespace runtime

namespace te {

/// One number: an index, a size, or an element. Sizes and indices have a type of their own, which `cast`
/// converts.
class PUMICE_API Expr {
 public:
  /// A literal takes the type of the operand beside it.
  template <std::integral T>
  Expr(T value) : Expr(static_cast<int64_t>(value)) {}
  Expr(int64_t value);
  Expr(double value);

 private:
  friend runtime::Access;
  struct State;
  explicit Expr(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

using Shape = std::vector<Expr>;
using Indices = std::vector<Expr>;

// Both operands must have one type. Indices divide rounding down, and only by a positive number.
PUMICE_API Expr operator+(const Expr& a, const Expr& b);
PUMICE_API Expr operator-(const Expr& a, const Expr& b);
PUMICE_API Expr operator*(const Expr& a, const Expr& b);
PUMICE_API Expr operator/(const Expr& a, const Expr& b);
PUMICE_API Expr operator%(const Expr& a, const Expr& b);
PUMICE_API Expr operator-(const Expr& a);
PUMICE_API Expr min(const Expr& a, const Expr& b);
PUMICE_API Expr max(const Expr& a, const Expr& b);
PUMICE_API Expr abs(const Expr& a);

PUMICE_API Expr operator<(const Expr& a, const Expr& b);
PUMICE_API Expr operator<=(const Expr& a, const Expr& b);
PUMICE_API Expr operator>(const Expr& a, const Expr& b);
PUMICE_API Expr operator>=(const Expr& a, const Expr& b);
PUMICE_API Expr equal(const Expr& a, const Expr& b);
PUMICE_API Expr operator&&(const Expr& a, const Expr& b);
PUMICE_API Expr operator||(const Expr& a, const Expr& b);
PUMICE_API Expr operator!(const Expr& a);
PUMICE_API Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);
PUMICE_API Expr cast(ElementType type, const Expr& a);

// For floats.
PUMICE_API Expr pow(const Expr& base, const Expr& exponent);
PUMICE_API Expr sqrt(const Expr& a);
PUMICE_API Expr exp(const Expr& a);
PUMICE_API Expr log(const Expr& a);
PUMICE_API Expr sin(const Expr& a);
PUMICE_API Expr cos(const Expr& a);
PUMICE_API Expr tanh(const Expr& a);
PUMICE_API Expr erf(const Expr& a);
PUMICE_API Expr floor(const Expr& a);

/// A cheap, immutable definition. Nothing is computed until a Session runs it.
class PUMICE_API Tensor {
 public:
  [[nodiscard]] ElementType type() const;
  [[nodiscard]] Shape shape() const;
  /// An index may be any integer. One that is out of range is safe, and gives an unspecified value.
  Expr operator()(const Indices& at) const;

 private:
  friend runtime::Access;
  struct State;
  explicit Tensor(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

/// An input of a Session that is made from tensors.
PUMICE_API Tensor placeholder(const std::string& name, ElementType type, const std::vector<int64_t>& shape);
/// Copies the elements.
PUMICE_API Tensor constant(const Value& value);

/// `element` is called once, with symbols for the indices. It may read up to 7 tensors.
PUMICE_API Tensor compute(const Shape& shape, const std::function<Expr(const Indices& at)>& element);

enum class Reducer : uint8_t { sum, product, min, max };

/// Each element combines `term` for all indices `over` within `extents`.
PUMICE_API Tensor reduce(Reducer reducer, const Shape& shape, const Shape& extents,
                         const std::function<Expr(const Indices& at, const Indices& over)>& term);

/// The definition, and those of all that it reads, one to a line.
PUMICE_API std::string to_string(const Tensor& tensor);

}  // namespace te

/// The value of a node's attribute.
using Attribute = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>>;
using Attributes = std::map<std::string, Attribute>;

struct Operator {
  std::string domain;
  std::string name;
  /// The first opset of the domain at which it holds. A later entry of the same name takes over.
  int64_t since = 1;
  /// For each input, the element types that it may have.
  std::vector<std::vector<ElementType>> inputs;
  size_t output_count = 1;
  /// The attributes that a node may have, with their defaults, whose kinds they must have too.
  Attributes attributes{};
  /// Defines the outputs. Sizes may be dynamic, so it is called for a whole class of shapes, from any thread.
  std::function<std::vector<te::Tensor>(const std::vector<te::Tensor>& inputs, const Attributes& attributes)>
      lower;
};

/// The standard operators, and those that are added to this object. Copies are independent.
class PUMICE_API Registry {
 public:
  /// Replaces an operator with the same domain, name and `since`, a standard one too.
  void add(Operator definition);

 private:
  friend runtime::Access;
  std::vector<std::shared_ptr<const Operator>> added_;
};

}  // namespace pumice
