// From a kernel to GLSL.
#pragma once

#include "codegen/target.hpp"
#include "passes/storage.hpp"

namespace pumice::codegen {

using ir::Expr;
using ir::Tensor;

inline constexpr int kMostParts = 32;
/// The bindings that a tensor of this size takes, at the dimensions that are being compiled.
int parts_of(const Expr& bytes, const Target& target);

struct ProductSize {
  Expr batches;
  Expr rows;
  Expr columns;
  Expr depth;

  [[nodiscard]] std::vector<Expr> all() const { return {batches, rows, columns, depth}; }
};

/// What tuning needs to know of a shader; see `Workload`.
struct Tiling {
  Digest kernel;
  ProductSize size;
  Tile tile;
  size_t legal_tiles = 0;
};

/// What a shader does, for people. The three parts read as one phrase.
struct Summary {
  std::string kind;
  std::vector<Expr> sizes;
  std::string schedule;
};

/// A compute shader, and what a dispatch of it needs. Names from the model never reach the text, so
/// kernels that do the same work have the same text and share a pipeline.
struct Shader {
  std::string glsl;
  /// The size that its subgroups must have, or 0.
  int subgroup_size = 0;
  /// In the order of their bindings. The first is written and the others are read.
  std::vector<Tensor> buffers;
  /// Whether one more binding follows those: a word that it sets to 1 if it narrows a finite value to
  /// infinity.
  bool has_overflow_flag = false;
  /// Dimensions, each of which gives its low 32 bits as a parameter.
  std::vector<Expr> parameters;
  /// Dimensions that must fit 32 bits for it to be right.
  std::vector<Expr> narrow_sizes;
  /// The count of workgroups. They are numbered row by row on a grid of any shape, and those beyond the
  /// count do nothing.
  Expr groups = 0;
  Summary summary;
  /// Present for a tiled kernel on a target with `tuning`.
  std::optional<Tiling> tiling;
};

/// Every variant is right for all dimensions; `is_best` only says when it is faster than those after it.
struct Variant {
  Expr is_best;
  Shader shader;
};

/// The last variant's `is_best` is true. Throws UnsupportedError for what the GPU cannot compute.
std::vector<Variant> generate(const passes::Kernel& kernel, const passes::StorageMap& storage,
                              const Target& target);

}  // namespace pumice::codegen
