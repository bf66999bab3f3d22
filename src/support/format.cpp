#include "support/format.hpp"

// fmt is compiled here, once, so that nothing links against its shared library.
#include <fmt/format-inl.h>

template auto fmt::detail::thousands_sep_impl(fmt::locale_ref) -> fmt::detail::thousands_sep_result<char>;
template auto fmt::detail::decimal_point_impl(fmt::locale_ref) -> char;

namespace pumice {

std::string detail::format_erased(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string quote(std::string_view untrusted) {
  std::string escaped = fmt::format("{:?}", untrusted);
  escaped.front() = escaped.back() = '\'';
  return escaped;
}

}  // namespace pumice
