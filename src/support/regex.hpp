// Regular expressions over UTF-8 text. They are RE2's, as ONNX specifies, so matching takes time in
// proportion to the text's length.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

namespace re2 {
class RE2;
}

namespace pumice {

class Regex {
 public:
  /// Throws ModelError for a wrong pattern, and UnsupportedError for one that is too large.
  explicit Regex(std::string_view pattern);

  [[nodiscard]] bool matches_all_of(std::string_view utf8) const;
  /// The leftmost-longest match at or after the byte `start`, as a part of `utf8`. Anchors see the whole
  /// text.
  [[nodiscard]] std::optional<std::string_view> find(std::string_view utf8, size_t start) const;

 private:
  std::shared_ptr<const re2::RE2> compiled_;
};

}  // namespace pumice
