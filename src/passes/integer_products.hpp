// Finds the products of two tensors of bytes, however a model spells their scales and zero points.
#pragma once

#include "ir/graph.hpp"

namespace pumice::passes {

/// Each such product reads the bytes themselves, and is scaled afterwards. With `as_bytes` its factors are
/// signed bytes and its sums int32, for dot product instructions. Otherwise they are whole numbers in floats,
/// which float16 holds exactly, so that tensor cores can take them at any precision.
ir::Graph with_integer_products(const ir::Graph& graph, bool as_bytes);

/// Whether a factor has the first of those forms, or the second.
bool is_signed_byte(const ir::Expr& factor);
bool is_centred_byte(const ir::Expr& factor);

}  // namespace pumice::passes
