// The printer: turns one scheduled dispatch into a GLSL compute shader. Every choice that affects speed was
// made by the scheduler.
#pragma once

#include "schedule/schedule.hpp"

namespace pumice::codegen {

using ir::Expr;
using ir::Tensor;

/// A tensor that is larger than one storage binding can cover takes several, up to this many.
inline constexpr int kMostBindingsPerTensor = 32;
/// The number of bindings that a tensor of this size takes, at the dimensions that are being compiled.
int bindings_for(const Expr& bytes, const target::Limits& limits);

/// What all the shaders of one program have in common.
struct ShaderEnvironment {
  const target::DeviceFacts& device;
  const passes::StorageMap& storage;
  /// If true, parameters come in a uniform buffer and not as push constants. The host can then change them
  /// without recording the commands again.
  bool has_parameter_buffer = false;
  /// If true, the offsets of slices are literals. Shaders that differ only in those are then not shared, but
  /// none waits for a read of its parameters just to learn them, which a decoder's short kernels would feel.
  bool has_literal_offsets = false;
};

/// A compute shader, and what a dispatch of it needs. No name from the model reaches the text, so kernels
/// that do the same work have the same text and share a pipeline.
struct Shader {
  std::string glsl;
  /// The size that its subgroups must have, or 0 if any size will do.
  int subgroup_size = 0;
  /// In the order of their bindings. The first is written and the others are read.
  std::vector<Tensor> buffers;
  /// Whether one more binding follows the buffers: a word that the shader sets to 1 if a finite value
  /// overflows float16.
  bool has_overflow_flag = false;
  /// The dimensions that the host passes to the shader. Each is passed as its low 32 bits.
  std::vector<Expr> parameters;
  /// The shader is right only while each of these dimensions fits 32 bits.
  std::vector<Expr> must_fit_32_bits;
  /// The number of workgroups. They are numbered row by row on a grid of any shape. If the grid has more than
  /// this, the extra ones do nothing.
  Expr workgroups = 0;
};

/// Throws UnsupportedError if the kernel needs more than the device has, such as float64 or too many
/// bindings.
Shader print(const schedule::Dispatch& dispatch, const ShaderEnvironment& environment);

}  // namespace pumice::codegen
