// The check of a whole model, subgraphs included, before anything is lowered or compiled. What depends on
// shapes or on the device is refused later.
#pragma once

#include "onnx/model.hpp"
#include "onnx/registry.hpp"

namespace pumice::onnx {

/// An operator that the model uses.
struct OperatorUse {
  std::string domain;
  std::string op_type;
  /// 0 if the model does not import the domain.
  int64_t opset = 0;
  int64_t node_count = 0;
  /// False if any of those nodes has a problem.
  bool supported = true;
};

/// One reason why the model cannot run, with all the nodes that it applies to.
struct Problem {
  /// These three are empty and 0, like `nodes`, for a problem with an input or output of the model.
  std::string domain;
  std::string op_type;
  int64_t opset = 0;
  /// Their labels, not quoted.
  std::vector<std::string> nodes;
  /// Safe to print.
  std::string reason;
  /// Whether the model breaks the ONNX specification, rather than needing something that Pumice lacks.
  bool invalid = false;
};

/// Why a node runs on the host.
enum class HostReason : uint8_t {
  /// Its operator is serial, or is not about tensors of numbers.
  host_operator,
  /// It reads or writes strings, sequences, maps or optionals.
  not_numbers,
  /// It reads or writes float64, which matters only on a device without that type.
  float64,
};

/// The nodes of one operator that run on the host for one reason.
struct HostUse {
  std::string domain;
  std::string op_type;
  HostReason reason;
  /// Their labels, not quoted.
  std::vector<std::string> nodes;
};

struct CheckReport {
  /// Ordered by domain, name and opset.
  std::vector<OperatorUse> operators;
  /// In the order of the graph. The model passes if there is none.
  std::vector<Problem> problems;
  /// In the order of the graph, as far as the types of values can be told without a run.
  std::vector<HostUse> host_uses;
};

CheckReport check(const Model& model, const Registry& registry);

/// Such as "nodes 'a', 'b' and 7 more".
std::string describe_nodes(const std::vector<std::string>& labels);

/// One message with a line for each problem, and the remedy. Empty if there is no problem.
std::string describe_problems(const CheckReport& report);

/// Throws that message: as ModelError if every problem is `invalid`, else as UnsupportedError.
void require_supported(const Model& model, const Registry& registry);

}  // namespace pumice::onnx
