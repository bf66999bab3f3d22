// Tensors: a type, a symbolic shape, and the definition that computes the elements.
#pragma once

#include <variant>

#include "expr/expr.hpp"
#include "support/stored_value.hpp"

namespace pumice::ir {

using expr::Expr;
using Shape = std::vector<Expr>;
using Indices = std::vector<Expr>;

struct Definition;

/// A cheap, immutable value that keeps alive all that it is computed from. Tensors with the same
/// definition are equal, so common subgraphs are shared without a pass. builder.hpp makes them.
class Tensor {
 public:
  Tensor(ElementType type, Shape shape, Definition definition);
  /// The tensor that `load` reads.
  static Tensor read_by(const Expr& load);

  [[nodiscard]] ElementType type() const;
  [[nodiscard]] const Shape& shape() const;
  [[nodiscard]] size_t rank() const { return shape().size(); }
  [[nodiscard]] Expr size() const { return expr::product(shape()); }
  [[nodiscard]] const Definition& definition() const;
  /// The definition if it is a Kind, or null.
  template <class Kind>
  [[nodiscard]] const Kind* as() const;

  /// The tensors that the definition reads, each once.
  [[nodiscard]] const std::vector<Tensor>& operands() const;
  /// Whether neither an input, a symbol nor a recurrence has a part in it.
  [[nodiscard]] bool is_constant() const;

  /// The model's node that made it, for messages and profiles. It is untrusted text, and no part of equality.
  [[nodiscard]] const std::string& origin() const;
  [[nodiscard]] Tensor with_origin(std::string origin) const;

  /// Loads one element; see expr::load for indices out of range.
  Expr operator()(Indices indices) const;

  [[nodiscard]] Digest digest() const;
  bool operator==(const Tensor& other) const { return digest() == other.digest(); }

 private:
  struct Node;
  explicit Tensor(std::shared_ptr<const Node> node) : node_(std::move(node)) {}
  std::shared_ptr<const Node> node_;
};

/// Supplied by each run, as `Graph::inputs[position]`.
struct Input {
  size_t position;
};

struct Constant {
  StoredValue value;
};

/// Each element is `body`, in which axis n is the element's index n.
struct Map {
  Expr body;
};

/// The same elements in the same row-major order. Kept apart from Map so that chains cancel exactly.
struct Reshape {
  Tensor source;
};

enum class Reducer : uint8_t { sum, product, min, max };

/// Each element combines `body` over further axes, numbered after the tensor's own, of sizes `extents`.
struct Reduce {
  Reducer reducer;
  Shape extents;
  Expr body;
};

/// A sum of `left * right` over `extents`: every matrix product and convolution. It means what the Reduce
/// of that product means, but keeps the factors apart so that they can be tiled. Weights go on the right.
struct Contract {
  Shape extents;
  Expr left;
  Expr right;
};

/// Element p, of rank 1, combines the `updates` whose entry in `positions` is p. Both have one shape; the
/// positions are int32 and the updates take 32 bits.
struct Scatter {
  Reducer reducer;
  Tensor positions;
  Tensor updates;
};

/// The history of a state along axis 0: `initial`, and then `next` for each step. `next` is closed: its input
/// 0 is the history so far, its further inputs are `arguments`, and the symbol `kStep` counts the steps from
/// 0.
struct Recur {
  Tensor initial;
  Tensor next;
  std::vector<Tensor> arguments;
};

/// The input `room`, with `element` written over `count` slices along `axis`, from `start` on. It lies in
/// the input's own memory, so whoever reads the input must keep before `start`. In `element`, that axis
/// counts from 0. Only `passes::with_appends` makes one, for a device.
struct Append {
  Tensor room;
  size_t axis;
  Expr start;
  Expr count;
  Expr element;
};

/// What the first half of a kernel hands to the second, once a pass has split it. Only that first half says
/// what the elements are.
struct Interim {
  /// That of the tensor that the whole kernel writes.
  Digest result;
};

/// A symbol with a negative number counts from the end of the symbols' values.
inline constexpr int kStep = -1;

struct Definition
    : std::variant<Input, Constant, Map, Reshape, Reduce, Contract, Scatter, Recur, Append, Interim> {
  using variant::variant;
};

template <class Kind>
const Kind* Tensor::as() const {
  return std::get_if<Kind>(&definition());
}

/// Axes `first`, `first` + 1 and so on, with these extents.
Indices axes_of(const Shape& extents, size_t first = 0);
Indices joined(std::initializer_list<Indices> lists);
/// `shape` with 1 for each axis that `value` does not depend on.
Shape shape_spanned_by(const Expr& value, Shape shape);
/// Whether it depends on the symbol `kStep`.
bool uses_step(const Expr& value);
/// The sizes in the run that is being compiled.
std::vector<int64_t> example_shape(const Shape& shape);
/// The row-major position of `indices` in `shape`, and its inverse.
Expr flatten(const Indices& indices, const Shape& shape);
Indices unflatten(const Expr& position, const Shape& shape);
/// Where the element at `indices` of shape `from` lies after a reshape to `to`.
Indices reshape_indices(const Indices& indices, const Shape& from, const Shape& to);

/// The element of a Map or Reshape as an expression of its axes.
Expr element_of(const Tensor& tensor);
/// A Reduce as it is, and a Contract's meaning as one.
std::optional<Reduce> as_reduction(const Tensor& tensor);
/// The inputs of a Recur's `next`.
std::vector<Tensor> inputs_of_step(const Tensor& history);

/// Those that a Map, Reduce, Contract or Append is made of.
std::vector<Expr> expressions_in(const Definition& definition);

expr::Op operation_of(Reducer reducer);
/// The result of reducing nothing.
Expr identity_of(Reducer reducer, expr::Type type);

}  // namespace pumice::ir

template <>
struct std::hash<pumice::ir::Tensor> {
  size_t operator()(const pumice::ir::Tensor& tensor) const { return tensor.digest().low; }
};
