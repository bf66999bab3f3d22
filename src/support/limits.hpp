// What a model may ask of the host. Each is well above real models. docs/limits.md states them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pumice {

/// Protocol Buffers' own limit. Larger models keep their weights in external data.
inline constexpr uint64_t kMostModelBytes = uint64_t{1} << 31;
/// For nodes, those that functions expand to, and the dense forms of sparse tensors.
inline constexpr uint64_t kMostExpandedBytes = uint64_t{1} << 30;
inline constexpr size_t kMostRank = 32;
/// Of graphs, functions and types.
inline constexpr int kDeepestNesting = 64;

/// For one constant that is computed while a model is compiled.
inline constexpr int64_t kMostFoldedElements = int64_t{1} << 28;
inline constexpr int64_t kMostFoldingSteps = int64_t{1} << 30;
/// For one tensor that a run computes on the host.
inline constexpr int64_t kMostHostElements = INT32_MAX;

/// Expressions are walked recursively, so this bounds the stack.
inline constexpr int kDeepestExpression = 2048;
/// Of a size or an index, multiplied out.
inline constexpr size_t kMostTerms = 1024;
inline constexpr size_t kMostFactors = 128;

}  // namespace pumice
