// A stretch of a graph's nodes that runs without a return to the host, and what its lowering assumed.
#pragma once

#include "ir/graph.hpp"
#include "onnx/scope.hpp"

namespace pumice::onnx {

/// Where one input of a segment comes from. If its elements decided a shape, one of the last two says how.
struct SegmentInput {
  enum class Source : uint8_t { operand, read_back, random_seed, turn };

  Source source = Source::operand;
  std::string name{};
  /// The key in `Scope::read_backs`.
  size_t request = 0;
  /// Each is a literal, a symbol, or a symbol negated.
  std::vector<ir::Expr> elements{};
  std::optional<Value> fixed{};
};

struct Segment {
  enum class Place : uint8_t {
    device,
    /// The device lacks a type of its nodes.
    evaluator,
    /// It has no nodes: the one at `end` runs as a host operator.
    host,
  };

  Place place = Place::device;
  /// The position of the first node that it does not cover.
  size_t end = 0;
  /// How many of its nodes are not constant.
  int64_t computed_nodes = 0;
  ir::Graph graph;

  /// As `graph.inputs`.
  std::vector<SegmentInput> inputs;
  /// The constants of earlier segments that it has built in, and with no digest, the defaults of inputs.
  std::vector<std::pair<std::string, std::optional<Digest>>> constants_read;

  /// The names of `graph.outputs`: all that it computes for later nodes or as the graph's outputs.
  std::vector<std::string> outputs;
  /// Those of them that are `Operand::is_widened_half`.
  std::set<std::string> widened_outputs;
  /// If set, `graph.outputs` has one more: the answer to this request of the node at `end`.
  std::optional<size_t> read_back;
  /// What later nodes read, but needs no computing.
  std::vector<std::pair<std::string, ir::Tensor>> constants;
};

/// Element `index` as a number that a symbol or an integer literal could stand for.
std::optional<int64_t> whole_number_at(const Value& value, int64_t index);

/// The symbols' values for a run in `scope`, or nothing if its values do not fit the segment's inputs. The
/// segment is valid there if its guards hold for them too.
std::optional<std::vector<int64_t>> bind(const Segment& segment, const Scope& scope);

}  // namespace pumice::onnx
