// NumPy's .npy format.
#pragma once

#include <pumice/value.hpp>

#include <optional>

#include "bytes.hpp"

namespace pumice::cli {

/// Takes either byte order and Fortran order. The value owns its elements. Throws ArgumentError.
Value parse_npy(ByteView file);

Bytes serialize_npy(const Value& value);

/// Reads a shape such as "1,3,224" or "5,".
std::optional<std::vector<int64_t>> parse_sizes(std::string_view list);

}  // namespace pumice::cli
