// UTF-8 text as code points.
#pragma once

#include <string>

namespace pumice {

/// A byte that is not valid UTF-8 becomes a lone surrogate, which `to_utf8` turns back into that byte.
std::u32string code_points_of(std::string_view utf8);
std::string to_utf8(std::u32string_view code_points);

// Each maps one code point to one, whatever the language. Beyond ASCII they throw UnsupportedError if the
// system has no Unicode tables.
char32_t to_lower(char32_t code_point);
char32_t to_upper(char32_t code_point);

}  // namespace pumice
