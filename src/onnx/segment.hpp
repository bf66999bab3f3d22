// A segment: a run of a graph's nodes that executes without returning to the host, together with the
// assumptions that its lowering made.
#pragma once

#include "ir/graph.hpp"
#include "onnx/scope.hpp"

namespace pumice::onnx {

/// Where one input of a segment comes from. If the input's elements determined a shape, either `elements` or
/// `fixed` records what the lowering assumed about them: `fixed` holds exact values that every run must
/// match.
struct SegmentInput {
  enum class Source : uint8_t {
    operand,
    read_back,
    /// The host computes it from earlier inputs, and only its elements are used; see host_evaluation.hpp.
    evaluated,
    random_seed,
    iteration,
  };

  Source source = Source::operand;
  std::string name{};
  /// For an input from `Scope::read_backs`, its key there and its position in that entry.
  size_t request = 0;
  size_t position = 0;
  /// For an evaluated input, its definition.
  std::optional<ir::Tensor> definition{};
  /// False if the segment needs at most the input's shape, or what `elements` or `fixed` say of it.
  bool is_loaded = true;
  /// What the lowering used for each of the input's `integers_in`: a literal, a symbol, or a negated symbol.
  std::vector<ir::Expr> elements{};
  std::optional<Value> fixed{};

  /// The operand or the entry of `Scope::read_backs` that the input comes from. Null if the scope lacks it,
  /// and for the other sources.
  [[nodiscard]] const Operand* find_in(const Scope& scope) const;
};

struct Segment {
  enum class Place : uint8_t {
    device,
    /// The reference evaluator runs the segment on the host, because the device lacks a type that its nodes
    /// use.
    evaluator,
    /// The segment has no nodes. Instead, the node at position `end` runs as a host operator.
    host,
  };

  Place place = Place::device;
  /// The position in the graph of the first node after the segment.
  size_t end = 0;
  /// How many of the segment's nodes have outputs that are not constants.
  int64_t computed_nodes = 0;
  ir::Graph graph;

  /// Where each of `graph.inputs` comes from, in the same order.
  std::vector<SegmentInput> inputs;
  /// The constants that are compiled into the segment and could differ in another run, by name. A constant
  /// from an earlier segment has its digest. An entry without a digest is the default value of a model input,
  /// so the segment is valid only while that input is not supplied.
  std::vector<std::pair<std::string, std::optional<Digest>>> constants_read;

  /// The names of `graph.outputs`: all the values that the segment computes for later nodes or as outputs of
  /// the model's graph.
  std::vector<std::string> outputs;
  /// The names in `outputs` that are float16 in the model but are passed on as float32; see
  /// `Operand::is_float16_as_float32`.
  std::set<std::string> widened_outputs;
  /// If set, the node at position `end` needs the elements of a tensor for its shapes. `graph.outputs` then
  /// has further tensors at its end, which go into `Scope::read_backs` under this key.
  std::optional<size_t> read_back;
  /// The constant outputs of the segment's nodes that later nodes read. They are passed on as IR definitions,
  /// so the segment does not compute them.
  std::vector<std::pair<std::string, ir::Tensor>> constants;
};

/// The integers that symbols stand for when a lowering reads the value's elements. Those of an integer tensor
/// are its elements. Each float of 16 bits or more gives its bits, 16 at a time and the lowest first.
std::vector<int64_t> integers_in(const Value& value);

/// Matches the values in `scope` against the segment's inputs, and returns the values of the symbols, or
/// nothing if the types, shapes or constants do not match. The segment may run only if its guards also hold
/// for the returned values.
std::optional<std::vector<int64_t>> bind(const Segment& segment, const Scope& scope);

}  // namespace pumice::onnx
