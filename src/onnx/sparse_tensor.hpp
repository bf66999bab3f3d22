// ONNX's SparseTensorProto, which Pumice makes dense as it reads.
#pragma once

#include "onnx/allowance.hpp"
#include "onnx/external_data.hpp"
#include "onnx/model.hpp"

namespace pumice::onnx {

/// Throws ModelError.
StoredTensor parse_sparse_tensor(std::span<const std::byte> message, const std::shared_ptr<const void>& owner,
                                 ExternalData& external_data, Allowance& allowance);

}  // namespace pumice::onnx
