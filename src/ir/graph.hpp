// A lowered model.
#pragma once

#include <unordered_map>

#include "ir/guards.hpp"
#include "ir/tensor.hpp"

namespace pumice::ir {

/// A fault that only the data shows, such as an index out of range.
struct DataCheck {
  /// An int32 of rank 0. If it is not zero, the run fails with an ArgumentError.
  Tensor failed;
  std::string message;
};

struct Graph {
  /// Each dimension of an input is a literal or a bare symbol. Symbols are numbered from 0, and inputs may
  /// share one. The name of the value in the model is the tensor's origin.
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<DataCheck> checks;
  Guards guards;
  /// Tensors that the user wants computed without narrowing to float16.
  std::vector<Tensor> kept_wide{};
};

/// All that a run computes: the outputs, then the `failed` of each check.
std::vector<Tensor> results_of(const Graph& graph);

/// Graphs with the same digest compile to the same program.
Digest digest_of_graph(const Graph& graph);

std::vector<int64_t> evaluate(const Shape& shape, std::span<const int64_t> symbol_values);

/// The sizes within which the tensor's indices count: those of its axes, of the axes that a Reshape merges,
/// and of all that a reduction runs over.
Shape index_ranges(const Tensor& tensor);

/// The roots and all that they read, operands before their users.
std::vector<Tensor> topological_order(std::span<const Tensor> roots);

using Replacements = std::unordered_map<Tensor, Tensor>;

/// The same definition on the replacements of its operands, which must all have one.
Tensor rebuilt(const Tensor& tensor, const Replacements& replacements);

/// Gives the replacement of a tensor, whose operands all have theirs.
using Rebuilder = std::function<Tensor(const Tensor&, const Replacements&)>;
/// Rebuilds the graph from the inputs up. Its list of inputs stays.
Graph rebuild(Graph graph, const Rebuilder& rebuilder);

/// The same, where `replace` gets each tensor already rebuilt, and returns one of the same type and shape.
Graph transform(const Graph& graph, const std::function<Tensor(const Tensor&)>& replace);

/// Rebuilds the roots from the inputs up, as above.
std::vector<Tensor> transform(std::span<const Tensor> roots,
                              const std::function<Tensor(const Tensor&)>& replace);

using SymbolValues = std::unordered_map<Expr, Expr>;
/// The graph with these symbols replaced everywhere but in its guards. It must have no Recur.
Graph specialised(Graph graph, const SymbolValues& symbols);

/// One line per tensor.
std::string to_string(const Graph& graph);

}  // namespace pumice::ir
