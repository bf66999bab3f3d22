// Checks that a whole model, including its subgraphs, is supported, before anything is lowered or compiled.
// Problems that depend on shapes or on the device cannot be seen here, and are reported later.
#pragma once

#include "onnx/model.hpp"
#include "onnx/registry.hpp"

namespace pumice::onnx {

/// An operator that the model uses.
struct OperatorUse {
  std::string domain;
  std::string op_type;
  /// The opset version that the model imports for the domain, or 0 if it does not import the domain.
  int64_t opset = 0;
  int64_t node_count = 0;
  /// False if any node that uses this operator has a problem.
  bool supported = true;
};

/// One reason why the model cannot run, with all the nodes that it applies to.
struct Problem {
  /// For a problem with an input or output of the model, `domain`, `op_type` and `nodes` are empty and
  /// `opset` is 0.
  std::string domain;
  std::string op_type;
  int64_t opset = 0;
  /// The labels of the affected nodes. They are raw text from the model, not yet quoted for printing.
  std::vector<std::string> nodes;
  /// Safe to print: any text from the model in it has been quoted.
  std::string reason;
  /// Whether the model breaks the ONNX specification, rather than needing something that Pumice lacks.
  bool invalid = false;
};

/// Why a node runs on the host.
enum class HostReason : uint8_t {
  /// The operator has no GPU lowering, because it is inherently serial or does not work on numeric tensors.
  host_operator,
  /// The node reads or writes strings, sequences, maps or optionals.
  not_numbers,
  /// The node reads or writes float64, so it runs on the host if the device lacks that type.
  float64,
};

/// The nodes of one operator that run on the host for one reason.
struct HostUse {
  std::string domain;
  std::string op_type;
  HostReason reason;
  /// The labels of the nodes. They are raw text from the model, not yet quoted for printing.
  std::vector<std::string> nodes;
};

struct CheckReport {
  /// Ordered by domain, name and opset.
  std::vector<OperatorUse> operators;
  /// In the order of the graph's nodes. The model passes the check if this list is empty.
  std::vector<Problem> problems;
  /// The nodes that will run on the host, in the order of the graph. The list may be incomplete, since the
  /// types of some values are known only at run time.
  std::vector<HostUse> host_uses;
};

CheckReport check(const Model& model, const Registry& registry);

/// Lists node labels for a message, such as "nodes 'a', 'b' and 7 more".
std::string describe_nodes(const std::vector<std::string>& labels);

/// One message with a line for each problem, and the remedy. Empty if there is no problem.
std::string describe_problems(const CheckReport& report);

/// Checks the model, and throws the message of `describe_problems` if there is a problem: as ModelError if
/// every problem is `invalid`, and otherwise as UnsupportedError.
void require_supported(const Model& model, const Registry& registry);

}  // namespace pumice::onnx
