// Core counts for GPUs whose drivers report none.
#pragma once

#include <pumice/vk_capabilities.hpp>

namespace pumice::vk::detail {

/// Goes by the device's name, and gives 0 for one that it does not know. A core is an Xe core or subslice on
/// Intel, a GPU core on Apple, a shader processor on Adreno and a shader core on Mali.
uint32_t estimated_cores(Family family, std::string_view name);

}  // namespace pumice::vk::detail
