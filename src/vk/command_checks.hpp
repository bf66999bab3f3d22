// What a command must satisfy before it is recorded. Wrong arguments throw ArgumentError, and ones beyond
// the device's limits UnsupportedError.
#pragma once

#include <pumice/vk.hpp>

namespace pumice::vk::detail {

const PipelineState& check_dispatch(const Context& context, const Dispatch& dispatch);
void check_copy(const Context& context, const BufferRange& from, const BufferRange& to);
void check_fill(const Context& context, const BufferRange& range);

}  // namespace pumice::vk::detail
