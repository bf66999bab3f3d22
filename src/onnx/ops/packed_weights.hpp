// Quantised values of fewer than 8 bits, which the operators of the domain com.microsoft take as bytes.
#pragma once

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {

/// Unpacks the unsigned values of 2, 3, 4 or 8 bits that the bytes hold, along the last axis. The first value
/// of a byte is in its lowest bits.
Tensor unpacked_values(const Tensor& bytes, int64_t bits);
/// Like `unpacked_values`, for two float4e2m1 values in each byte. The result has some float type.
Tensor unpacked_float4(const Tensor& bytes);

/// The attribute block_size, which must be a power of two from 16 on. It defaults to 128.
int64_t block_size_of(const NodeContext& node);

/// Finds an element in a matrix that ONNX Runtime has prepacked for CUTLASS's mixed-type GEMM on SM80. The
/// result counts values of `bits` bits from the start of the matrix. `k_size` must be a multiple of 64, and
/// the number of columns a multiple of 16 / `bits`.
Expr cutlass_position(const Expr& column, const Expr& k, const Expr& k_size, int64_t bits);

}  // namespace pumice::onnx::ops
