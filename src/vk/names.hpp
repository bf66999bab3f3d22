// Features and families by their names.
#pragma once

#include <pumice/vk_capabilities.hpp>

namespace pumice::vk::detail {

Features common_features(Features first, const Features& second);

/// Both throw ArgumentError for an unknown name.
void disable(Features& features, const std::string& name);
Family family_named(std::string_view name);

}  // namespace pumice::vk::detail
