// Shapes and values for the inputs that a command line gives no file for.
#pragma once

#include <pumice/session.hpp>

namespace pumice::cli {

using Sizes = std::vector<int64_t>;
/// By the name of the input.
using InputShapes = std::map<std::string, Sizes>;

/// The size of a dynamic axis other than a batch. It is large enough for the strides of a vision model.
inline constexpr int64_t kMadeUpExtent = 64;

/// The axis's own size, or else that of an axis with the same name in one of the `known` inputs.
std::optional<int64_t> known_size(const Dimension& axis, const std::vector<ValueInfo>& declared,
                                  const InputShapes& known);

/// An axis without a `known_size` is 1 if it is a batch, and otherwise `kMadeUpExtent`.
Sizes made_up_shape(const ValueInfo& input, const std::vector<ValueInfo>& declared, const InputShapes& known);

/// Floats are random in [0, 1). The rest are 1, which suits an index, a mask and a divisor alike.
Value made_up_value(const ValueInfo& input, const Sizes& shape);

}  // namespace pumice::cli
