// Text formatting on fmt's light header. An argument may be any type that has a `to_string` beside it,
// or a vector or span of such, which prints as "[1, 2, 3]".
#pragma once

#include <fmt/base.h>

#include <concepts>
#include <ranges>
#include <string>
#include <string_view>

namespace pumice {

template <class Range>
std::string join(const Range& items, std::string_view separator);

namespace detail {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (std::convertible_to<T, std::string_view>) {
    return std::string_view(value);
  } else if constexpr (std::is_arithmetic_v<T>) {
    return T(value);
  } else if constexpr (requires { to_string(value); }) {
    return to_string(value);
  } else {
    return "[" + join(value, ", ") + "]";
  }
}

template <class T>
using Printable = decltype(printable(std::declval<const T&>()));

}  // namespace detail

template <class... Args>
using FormatString = fmt::format_string<detail::Printable<Args>...>;

/// Not called `format`, which argument-dependent lookup would confuse with std::format.
template <class... Args>
std::string text(FormatString<Args...> pattern, const Args&... arguments) {
  return [&](const auto&... plain) {
    return detail::format_erased(pattern.get(), fmt::make_format_args(plain...));
  }(detail::printable(arguments)...);
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  std::string joined;
  std::string_view before;
  for (const auto& item : items) {
    joined += before;
    joined += text("{}", item);
    before = separator;
  }
  return joined;
}

/// Puts untrusted text in single quotes, with control characters and invalid UTF-8 escaped, so that it
/// cannot steer a terminal or forge a line of a message.
std::string quote(std::string_view untrusted);

}  // namespace pumice
