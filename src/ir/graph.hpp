// The IR graph that a model is lowered to, and functions that traverse and rebuild it.
#pragma once

#include <unordered_map>

#include "ir/guards.hpp"
#include "ir/tensor.hpp"

namespace pumice::ir {

/// A run-time check for an error that depends on the input data, such as a Gather index out of range.
struct DataCheck {
  /// An int32 scalar. If its value is not zero, the run fails with an ArgumentError that carries `message`.
  Tensor failed;
  std::string message;
};

struct Graph {
  /// Each dimension of an input is a literal or a single symbol, never a larger expression. Symbols are
  /// numbered from 0, and several inputs may share a symbol. An input's `origin()` is its name in the model.
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<DataCheck> checks;
  Guards guards;
  /// Tensors that the user wants computed without narrowing to float16.
  std::vector<Tensor> kept_float32{};
  /// Dequantised weights whose products may quantise their other operand to int8, as the model permits.
  std::vector<Tensor> weights_for_int8{};
  /// Whether data decides some of the symbols, so that few runs will have the same values for them.
  bool has_data_dependent_sizes = false;
};

/// Every tensor that a run must compute: the outputs, followed by the `failed` tensor of each check.
std::vector<Tensor> results_of(const Graph& graph);

/// Graphs with the same digest compile to the same program.
Digest digest_of_graph(const Graph& graph);

std::vector<int64_t> evaluate(const Shape& shape, std::span<const int64_t> symbol_values);

/// The extents of all the indices that computing the tensor involves: the size of each of its axes, the
/// combined size of each group of axes that a Reshape merges, and the total number of elements in a
/// reduction.
Shape index_ranges(const Tensor& tensor);

/// The roots and all the tensors that they read, directly or indirectly, with operands before their users.
std::vector<Tensor> topological_order(std::span<const Tensor> roots);

using Replacements = std::unordered_map<Tensor, Tensor>;

/// A copy of `tensor` that reads the replacements of its operands. Every operand must be in `replacements`.
Tensor rebuilt(const Tensor& tensor, const Replacements& replacements);

/// A callback that returns the replacement for a tensor. It is called after all the tensor's operands have
/// been entered in the given `Replacements`.
using Rebuilder = std::function<Tensor(const Tensor&, const Replacements&)>;
/// Replaces every tensor of the graph by what `rebuilder` returns for it, operands before their users.
/// `Graph::inputs` is left unchanged.
Graph rebuild(Graph graph, const Rebuilder& rebuilder);

/// Replaces every tensor of the graph, operands before their users. `replace` gets each tensor with its
/// operands already replaced, and must return a tensor of the same type and shape.
Graph transform(const Graph& graph, const std::function<Tensor(const Tensor&)>& replace);

/// Applies `replace` to the roots and all that they read, as `transform` does for a graph, and returns the
/// replacements of the roots.
std::vector<Tensor> transform(std::span<const Tensor> roots,
                              const std::function<Tensor(const Tensor&)>& replace);

using SymbolValues = std::unordered_map<Expr, Expr>;
/// Substitutes the given values for symbols everywhere in the graph except in its guards. The graph must not
/// contain a Recur.
Graph specialised(Graph graph, const SymbolValues& symbols);

/// Prints the graph as text, with one line for each tensor.
std::string to_string(const Graph& graph);

}  // namespace pumice::ir
