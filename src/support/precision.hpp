// The names of precisions, which options, the environment and compiled files share. They never change.
#pragma once

#include <pumice/value.hpp>

#include <optional>

namespace pumice {

std::string_view precision_name(Precision precision);
std::optional<Precision> find_precision(std::string_view name);
/// Throws ArgumentError, which names the choices and `source`, where the name came from.
Precision precision_named(std::string_view name, std::string_view source = "the precision");

}  // namespace pumice
