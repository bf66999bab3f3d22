// Loop, Scan and SequenceMap.
//
// A loop whose trip count is known when it starts, and whose shapes are the same in every iteration, is
// lowered to a recurrence, so that it is one part of a segment; see lowered_loops.cpp. Any other loop is run
// by the host, one iteration at a time; see host_loops.cpp. So is every loop that is faulty or has no
// iterations.
#pragma once

#include "onnx/ops/host_values.hpp"

namespace pumice::onnx::ops {

void lower_loop(NodeContext& node);
void lower_scan(NodeContext& node);

void run_loop(HostContext& node);
void run_scan(HostContext& node);
/// Runs Scan as opset 8 defines it, where every input and output has a leading batch axis.
void run_batched_scan(HostContext& node);
void run_sequence_map(HostContext& node);

/// Throws ModelError if the node has more outputs than its subgraph gives.
void require_outputs(const NodeView& node, size_t available);
void set_outputs(HostContext& node, const Operands& outputs);
bool is_true(const Value& condition);

/// How many of a Scan's `input_count` inputs it scans. They come last.
size_t scanned_count(const NodeView& node, size_t input_count);
/// An attribute of Scan that has a number for each of `count` inputs or outputs. The default is zeros.
std::vector<int64_t> one_each(const NodeView& node, std::string_view attribute, size_t count);
/// Whether a Loop's body declares its counter or its condition as a vector of one element, and not as a
/// scalar.
bool is_declared_as_vector(const Graph& body, size_t input);

}  // namespace pumice::onnx::ops
