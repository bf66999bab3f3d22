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

/// An immutable tensor that is cheap to copy, and keeps alive all the tensors that it is computed from.
/// Tensors with the same definition compare equal, so common subgraphs are shared without a CSE pass. Use the
/// functions in builder.hpp to make tensors.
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
  /// The definition if it is of the given kind, such as `Map`, and otherwise null.
  template <class Kind>
  [[nodiscard]] const Kind* as() const;

  /// The tensors that the definition reads, each once.
  [[nodiscard]] const std::vector<Tensor>& operands() const;
  /// Whether the tensor can be computed at compile time: it depends on no input, symbol or recurrence.
  [[nodiscard]] bool is_constant() const;

  /// The name of the model's node that made this tensor, for messages and profiles. The name is untrusted
  /// text, and is ignored when tensors are compared.
  [[nodiscard]] const std::string& origin() const;
  [[nodiscard]] Tensor with_origin(std::string origin) const;

  /// An expression that loads one element. Indices out of range are safe; see `expr::load`.
  Expr operator()(Indices indices) const;

  [[nodiscard]] Digest digest() const;
  bool operator==(const Tensor& other) const { return digest() == other.digest(); }

 private:
  struct Node;
  explicit Tensor(std::shared_ptr<const Node> node) : node_(std::move(node)) {}
  std::shared_ptr<const Node> node_;
};

/// A tensor whose elements each run supplies. `position` is its index in `Graph::inputs`.
struct Input {
  size_t position;
};

struct Constant {
  StoredValue value;
};

/// A tensor whose every element is the expression `body`, in which axis n stands for the element's nth index.
struct Map {
  Expr body;
};

/// The elements of `source` in the same row-major order, in another shape. This is a separate kind from Map
/// so that a chain of reshapes collapses exactly, without any index arithmetic.
struct Reshape {
  Tensor source;
};

enum class Reducer : uint8_t { sum, product, min, max };

/// A tensor whose every element reduces `body` over further axes, whose sizes are `extents`. In `body`, the
/// reduced axes are numbered after the tensor's own axes.
struct Reduce {
  Reducer reducer;
  Shape extents;
  Expr body;
};

/// The sum of `left * right` over `extents`, which expresses every matmul and convolution. It has the same
/// value as a Reduce of `left * right`, but keeps the two operands separate so that each can be tiled.
/// Weights should be the right operand.
struct Contract {
  Shape extents;
  Expr left;
  Expr right;
};

/// A tensor of rank 1, in which element p is the reduction of those `updates` whose entry in `positions` is
/// p. `positions` and `updates` have the same shape. Positions are int32, and updates have a 32-bit type.
struct Scatter {
  Reducer reducer;
  Tensor positions;
  Tensor updates;
};

/// One state of a recurrence, which takes `steps` steps and computes all its states together in each. The
/// tensor holds that state's values along axis 0, each at `slot_of` its step.
struct Recur {
  struct State {
    Tensor initial;
    /// The state after a step. The `next` tensors of all states form one self-contained graph, whose inputs
    /// are `inputs_of_step`. In that graph, the symbol `kStep` counts the steps from 0.
    Tensor next;
    /// If false, the tensor has only two slots, which the steps read and write in turn.
    bool keeps_history;
  };

  Expr steps;
  std::vector<State> states;
  std::vector<Tensor> arguments;
  /// The position in `states` of the state that this tensor holds.
  size_t which = 0;
};

/// An in-place append to a KV cache: the graph input `cache`, with `count` slices along `axis` overwritten by
/// `element`, beginning at slice `start`. The result shares the input's memory, so any other reader of the
/// input may read only the slices before `start`. In `element`, the index along `axis` counts from 0 at the
/// first new slice. Only `passes::with_appends` makes an Append, and only for running on a device.
struct Append {
  Tensor cache;
  size_t axis;
  Expr start;
  Expr count;
  Expr element;
};

/// Carries values between the dispatches that compute one kernel, such as the partial sums of split-K. It has
/// no definition of its elements; only the dispatch that writes it says what they are. Only the scheduler
/// makes one.
struct Scratch {
  /// Tells scratch tensors of the same type and shape apart.
  Digest identity;
};

/// The number of the symbol that counts the steps of a Recur. A negative symbol number indexes the list of
/// symbol values from the end, so the step is the last value in that list.
inline constexpr int kStep = -1;

struct Definition
    : std::variant<Input, Constant, Map, Reshape, Reduce, Contract, Scatter, Recur, Append, Scratch> {
  using variant::variant;
};

template <class Kind>
const Kind* Tensor::as() const {
  return std::get_if<Kind>(&definition());
}

/// One loop index for each of the extents, with the axis numbers `first`, `first` + 1 and so on.
Indices axes_of(const Shape& extents, size_t first = 0);
Indices joined(std::initializer_list<Indices> lists);
/// `shape` with 1 for each axis that `value` does not depend on.
Shape shape_spanned_by(const Expr& value, Shape shape);
/// Whether `value` depends on the symbol `kStep`, which counts the steps of a recurrence.
bool uses_step(const Expr& value);
bool uses_step(std::span<const Expr> values);
/// The sizes of `shape` for the symbols' example values, that is, in the run that is being compiled.
std::vector<int64_t> example_shape(const Shape& shape);
/// `flatten` gives the row-major position of `indices` in `shape`, and `unflatten` is its inverse.
Expr flatten(const Indices& indices, const Shape& shape);
Indices unflatten(const Expr& position, const Shape& shape);
/// Given the `indices` of an element in the shape `from`, returns its indices after a reshape to `to`.
Indices reshape_indices(const Indices& indices, const Shape& from, const Shape& to);

/// The element of a Map or Reshape as an expression of its axes.
Expr element_of(const Tensor& tensor);
/// The definition of a Reduce, or for a Contract the equivalent Reduce that sums `left * right`. Returns
/// nothing for other kinds of tensor.
std::optional<Reduce> as_reduction(const Tensor& tensor);
/// The tensors that hold the states of this recurrence, in the order of `Recur::states`.
std::vector<Tensor> states_of(Recur recur);
/// The Input tensors of a recurrence's step graph: one for each of `states_of`, and then one for each
/// argument.
std::vector<Tensor> inputs_of_step(const Recur& recur);
/// The index along axis 0 at which a state lies after `steps_taken` steps.
inline Expr slot_of(const Recur::State& state, const Expr& steps_taken) {
  return state.keeps_history ? steps_taken : steps_taken % 2;
}

/// The expressions that a Map, Reduce, Contract or Append consists of. Empty for other definitions.
std::vector<Expr> expressions_in(const Definition& definition);

expr::Op operation_of(Reducer reducer);
/// The identity element of the reducer, which is the result of an empty reduction: 0 for a sum, for example.
Expr identity_of(Reducer reducer, expr::Type type);

}  // namespace pumice::ir

template <>
struct std::hash<pumice::ir::Tensor> {
  size_t operator()(const pumice::ir::Tensor& tensor) const { return tensor.digest().low; }
};
