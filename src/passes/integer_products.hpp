// Finds the products of two tensors of bytes, however a model spells their scales and zero points.
#pragma once

#include "ir/graph.hpp"

namespace pumice::passes {

/// Which products a device is quickest to do on bytes.
enum class ByteProducts : uint8_t { none, with_weights, all };

/// Each such product reads the bytes themselves, and is scaled afterwards. Those in `as_bytes` have signed
/// bytes for factors, and int32 sums. The others have whole numbers in floats, which float16 holds exactly,
/// so that tensor cores can take them at any precision.
ir::Graph with_integer_products(const ir::Graph& graph, ByteProducts as_bytes);

/// Whether a factor has the first of those forms, or the second.
bool is_signed_byte(const ir::Expr& factor);
bool is_centred_byte(const ir::Expr& factor);

}  // namespace pumice::passes
