#include "support/regex.hpp"

#include <re2/re2.h>

#include "support/fail.hpp"

namespace pumice {
namespace {

/// Some distributions build Abseil with a string_view of its own.
absl::string_view for_re2(std::string_view utf8) { return {utf8.data(), utf8.size()}; }

}  // namespace

Regex::Regex(std::string_view pattern) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_longest_match(true);
  compiled_ = std::make_shared<const RE2>(for_re2(pattern), options);
  if (compiled_->error_code() == RE2::ErrorPatternTooLarge)
    fail<UnsupportedError>("the pattern is too large");
  if (!compiled_->ok()) fail<ModelError>("the pattern is not in RE2's syntax: {}", quote(compiled_->error()));
}

bool Regex::matches_all_of(std::string_view utf8) const {
  return compiled_->Match(for_re2(utf8), 0, utf8.size(), RE2::ANCHOR_BOTH, nullptr, 0);
}

std::optional<std::string_view> Regex::find(std::string_view utf8, size_t start) const {
  absl::string_view match;
  if (!compiled_->Match(for_re2(utf8), start, utf8.size(), RE2::UNANCHORED, &match, 1)) return std::nullopt;
  return std::string_view(match.data(), match.size());
}

}  // namespace pumice
