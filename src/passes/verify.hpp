// The verifier: checks that a pass has left a well-formed program, and that shaders can count its elements.
#pragma once

#include "ir/graph.hpp"
#include "passes/kernel_graph.hpp"
#include "support/fail.hpp"
#include "target/compile_options.hpp"

namespace pumice::passes {

// ---- Structure. A failure is a bug in the compiler, so these throw InternalError. ----

/// Checks that each definition uses only its own axes, and loads with one index for each axis.
void verify(const ir::Graph& graph);
/// Checks each kernel, and that it reads only inputs, constants and the outputs of earlier kernels.
void verify(const KernelGraph& graph);
/// Checks that every axis and variable in the kernel is defined where it is used.
void verify(const Kernel& kernel);

/// Whether a kernel may read the tensor although no kernel writes it: it is an input, or a constant that the
/// host computes.
bool is_given(const Tensor& tensor);
/// Whether the tensor, or else each of its pieces, is among those `written`.
bool is_written(const Tensor& tensor, const std::unordered_set<Tensor>& written, const StorageMap& storage);

/// Ends a pass: verifies its result and hands over its dump, each only if the options ask for it.
template <class Program>
void finish_pass(std::string_view name, const Program& program, const target::CompileOptions& options) {
  try {
    if (options.verifies) verify(program);
  } catch (const InternalError& error) {
    fail<InternalError>("{}, after the pass {}", error.what(), quote(name));
  }
  if (options.on_dump) options.on_dump(name, to_string(program));
}

// ---- The 32-bit index limit ----

/// Shaders compute indices in 32 bits. This is the one place that checks sizes against that limit.
///
/// Each check throws UnsupportedError if the sizes that are being compiled are too large. Otherwise it adds a
/// guard, so that a later run with larger sizes compiles again and gets that error, not a wrong result.
class IndexLimit {
 public:
  explicit IndexLimit(ir::Guards& guards) : guards_(guards) {}

  /// Checks that the indices of every tensor fit 32 bits, including those that fusion will never store: their
  /// indices are computed all the same.
  void check(const ir::Graph& graph);
  /// Checks that the element and word positions of a tensor in device memory fit 32 bits.
  void check_stored(const Tensor& tensor, const StorageMap& storage);
  /// Checks that a dimension, which a shader of `kernel` computes with, fits 32 bits.
  void check_dimension(const Expr& dimension, const Kernel& kernel);

 private:
  bool holds(const Expr& condition);

  ir::Guards& guards_;
  /// Most layers of a model repeat the sizes of another.
  std::unordered_set<Expr> known_to_hold_;
};

/// The kernel's origins, quoted, for an error message.
std::string quoted_origins(const Kernel& kernel);

}  // namespace pumice::passes
