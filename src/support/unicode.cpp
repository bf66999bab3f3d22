#include "support/unicode.hpp"

#include <array>
#include <bit>
#include <cstdint>
#include <locale>

#include "support/fail.hpp"

namespace pumice {
namespace {

constexpr char32_t kEscapedBytes = 0xdc00;
/// By the length of a sequence.
constexpr std::array<char32_t, 5> kLeast{0, 0, 0x80, 0x800, 0x10000};

/// The length of the valid sequence at the start, or 0.
size_t decode(std::string_view utf8, char32_t& code_point) {
  const auto first = static_cast<uint8_t>(utf8.front());
  const auto length = static_cast<size_t>(std::countl_one(first));
  code_point = first & (0x7fU >> length);
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > utf8.size()) return 0;
  for (const auto next : utf8.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code_point = (code_point << 6U) | (next & 0x3f);
  }
  const bool is_surrogate = code_point >= 0xd800 && code_point < 0xe000;
  return code_point >= kLeast.at(length) && code_point <= 0x10ffff && !is_surrogate ? length : 0;
}

const std::ctype<wchar_t>& case_tables(char32_t code_point) {
  if (code_point < 0x80) return std::use_facet<std::ctype<wchar_t>>(std::locale::classic());
  static const std::locale unicode = [] {
    try {
      return std::locale("C.UTF-8");
    } catch (const std::runtime_error&) {
      fail<UnsupportedError>("the case of letters beyond ASCII needs the system's locale C.UTF-8");
    }
  }();
  return std::use_facet<std::ctype<wchar_t>>(unicode);
}

}  // namespace

std::u32string code_points_of(std::string_view utf8) {
  std::u32string code_points;
  while (!utf8.empty()) {
    char32_t code_point = 0;
    const size_t length = decode(utf8, code_point);
    code_points += length > 0 ? code_point : kEscapedBytes + static_cast<uint8_t>(utf8.front());
    utf8.remove_prefix(length > 0 ? length : 1);
  }
  return code_points;
}

std::string to_utf8(std::u32string_view code_points) {
  std::string utf8;
  for (const char32_t code_point : code_points) {
    if (code_point < 0x80 || (code_point & ~0xffU) == kEscapedBytes) {
      utf8 += static_cast<char>(code_point);
      continue;
    }
    const int length = code_point < kLeast[3] ? 2 : code_point < kLeast[4] ? 3 : 4;
    utf8 += static_cast<char>((0xff00U >> length) | (code_point >> (6 * (length - 1))));
    for (int shift = 6 * (length - 2); shift >= 0; shift -= 6)
      utf8 += static_cast<char>(0x80U | ((code_point >> shift) & 0x3fU));
  }
  return utf8;
}

char32_t to_lower(char32_t code_point) {
  return case_tables(code_point).tolower(static_cast<wchar_t>(code_point));
}
char32_t to_upper(char32_t code_point) {
  return case_tables(code_point).toupper(static_cast<wchar_t>(code_point));
}

}  // namespace pumice
