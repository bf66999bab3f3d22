// Regular expressions in RE2's syntax, without Unicode classes and the flags m and U.
//
// RE2 itself would bring Abseil into users' processes, and std::regex has another syntax and recurses for
// each character.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace pumice {

class Regex {
 public:
  /// Throws ModelError for a wrong pattern, and UnsupportedError for one beyond this class.
  explicit Regex(std::string_view pattern);

  // These take time in proportion to the text's length.
  [[nodiscard]] bool matches_all_of(std::string_view utf8) const;
  /// The length of the longest match that begins at `start`. Anchors see the whole text.
  [[nodiscard]] std::optional<size_t> longest_match_at(std::u32string_view characters, size_t start) const;

  /// A state of the automaton. Jumps are relative, so that a part can be copied.
  struct State {
    /// If set, the state takes one such character.
    std::function<bool(char32_t)> takes{};
    /// If set, the state is left only where this holds between two characters. Those beyond the ends are
    /// kNoCharacter.
    std::function<bool(char32_t before, char32_t after)> requires_place{};
    std::vector<int> jumps{1};
  };

 private:
  std::vector<State> states_;
};

}  // namespace pumice
