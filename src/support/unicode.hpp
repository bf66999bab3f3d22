// UTF-8 text as code points. The decoder and the case tables are utf8proc's, so no locale is involved.
#pragma once

#include <string>

namespace pumice {

bool is_valid_utf8(std::string_view bytes);

/// A byte that is not valid UTF-8 becomes a lone surrogate, which `to_utf8` turns back into that byte.
std::u32string code_points_of(std::string_view utf8);
std::string to_utf8(std::u32string_view code_points);

// Unicode's simple case mappings: one code point to one, whatever the language.
char32_t to_lower(char32_t code_point);
char32_t to_upper(char32_t code_point);

}  // namespace pumice
