#pragma once

#include <string_view>

namespace pumice::runtime {

/// A digest of the sources that this was built from.
std::string_view build_identity();

}  // namespace pumice::runtime
