// Reads ONNX's SparseTensorProto, and converts it to a dense tensor.
#pragma once

#include "onnx/allowance.hpp"
#include "onnx/external_data.hpp"
#include "onnx/model.hpp"

namespace pumice::onnx {

/// Parses a SparseTensorProto into a dense tensor, whose size is charged to `allowance`. Throws ModelError if
/// the message is malformed or the tensor is too large.
StoredTensor parse_sparse_tensor(std::span<const std::byte> message, const std::shared_ptr<const void>& owner,
                                 ExternalData& external_data, Allowance& allowance);

}  // namespace pumice::onnx
