#pragma once

#include <functional>
#include <pumice/value.hpp>

namespace pumice {

/// A value with `size` bytes of its own, all of which `write` must set. Unlike a vector's, they are not
/// zeroed first.
Value written_value(ElementType type, std::vector<int64_t> shape, size_t size,
                    const std::function<void(std::span<std::byte>)>& write);

}  // namespace pumice
