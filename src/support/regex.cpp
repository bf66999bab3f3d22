#include "support/regex.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "support/fail.hpp"
#include "support/unicode.hpp"

namespace pumice {
namespace {

using State = Regex::State;
using States = std::vector<State>;
using Test = std::function<bool(char32_t)>;

constexpr char32_t kNoCharacter = 0x110000;
constexpr size_t kMostStates = 100'000;
constexpr int kMostRepeats = 1000;
constexpr int kDeepestGroup = 200;

/// Pairs of a first and a last character.
bool is_in(std::u32string_view ranges, char32_t character) {
  for (size_t i = 0; i < ranges.size(); i += 2) {
    if (character >= ranges[i] && character <= ranges[i + 1]) return true;
  }
  return false;
}

constexpr std::u32string_view kWord = U"09AZ__az";

Test test_for(std::u32string_view ranges, bool is_negated) {
  return [ranges = std::u32string(ranges), is_negated](char32_t character) {
    return is_in(ranges, character) != is_negated;
  };
}

void append(States& states, const States& more) {
  if (states.size() + more.size() > kMostStates) fail<UnsupportedError>("the pattern is too large");
  states.insert(states.end(), more.begin(), more.end());
}

/// No `most` stands for any number.
States repeated(const States& part, int least, std::optional<int> most) {
  const int length = static_cast<int>(part.size());
  States states;
  for (int i = 0; i < least; ++i) append(states, part);
  for (int i = least; i < most.value_or(least + 1); ++i) {
    states.push_back({.jumps = {1, length + (most ? 1 : 2)}});
    append(states, part);
  }
  if (!most) states.push_back({.jumps = {-length - 1}});
  return states;
}

class Parser {
 public:
  explicit Parser(std::u32string_view pattern) : rest_(pattern) {}

  States parse() && {
    States states = alternatives(0);
    if (!rest_.empty()) fail<ModelError>("the pattern closes a group that is not open");
    return states;
  }

 private:
  bool accept(std::u32string_view expected) {
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  char32_t next() {
    if (rest_.empty()) fail<ModelError>("the pattern ends too early");
    const char32_t character = rest_.front();
    rest_.remove_prefix(1);
    return character;
  }

  std::optional<int> number(int base, size_t most_digits) {
    std::optional<int> value;
    for (; most_digits > 0 && !rest_.empty(); --most_digits) {
      const size_t digit = std::u32string_view(U"0123456789abcdef", base)
                               .find(rest_.front() | (is_in(U"AF", rest_.front()) ? 0x20U : 0U));
      if (digit == std::u32string_view::npos) break;
      value = (value.value_or(0) * base) + static_cast<int>(digit);
      next();
    }
    return value;
  }

  States alternatives(int depth) {
    if (depth > kDeepestGroup) fail<UnsupportedError>("the pattern nests too deeply");
    States states = sequence(depth);
    while (accept(U"|")) {
      const States other = sequence(depth);
      states.insert(states.begin(), {.jumps = {1, static_cast<int>(states.size()) + 2}});
      states.push_back({.jumps = {static_cast<int>(other.size()) + 1}});
      append(states, other);
    }
    return states;
  }

  States sequence(int depth) {
    States states;
    while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')')
      append(states, with_repeats(atom(depth)));
    return states;
  }

  /// Whether a repeat is greedy does not change what matches as a whole.
  States with_repeats(States part) {
    const std::u32string_view before = rest_;
    std::optional<int> least;
    std::optional<int> most;
    if (accept(U"*") || accept(U"+") || accept(U"?")) {
      least = before.front() == '+' ? 1 : 0;
      if (before.front() == '?') most = 1;
    } else if (accept(U"{")) {
      least = number(10, 8);
      most = accept(U",") ? number(10, 8) : least;
      if (!accept(U"}")) least.reset();
    }
    if (!least) {
      rest_ = before;
      return part;
    }
    if (most.value_or(*least) > kMostRepeats || most.value_or(*least) < *least)
      fail<ModelError>("the pattern has a wrong count of repeats");
    accept(U"?");
    return repeated(part, *least, most);
  }

  States atom(int depth) {
    if (accept(U"(")) return group(depth);
    if (accept(U"^") || accept(U"\\A"))
      return {{.requires_place = [](char32_t before, char32_t) { return before == kNoCharacter; }}};
    if (accept(U"$") || accept(U"\\z"))
      return {{.requires_place = [](char32_t, char32_t after) { return after == kNoCharacter; }}};
    if (const bool is_edge = accept(U"\\b"); is_edge || accept(U"\\B")) {
      return {{.requires_place = [is_edge](char32_t before, char32_t after) {
        return (is_in(kWord, before) != is_in(kWord, after)) == is_edge;
      }}};
    }
    if (accept(U".")) return {{test_for(dot_takes_newline_ ? U"" : U"\n\n", true)}};
    if (accept(U"[")) return {{character_class()}};
    if (is_in(U"*+??", rest_.front())) fail<ModelError>("the pattern repeats nothing");
    if (std::optional<Test> named = perl_class()) return {{*named}};
    return {{in_any_case(test_for(std::u32string(2, character()), false))}};
  }

  States group(int depth) {
    const std::pair outer_flags(ignores_case_, dot_takes_newline_);
    if (accept(U"?P<") || (!rest_.starts_with(U"?<=") && !rest_.starts_with(U"?<!") && accept(U"?<"))) {
      while (next() != '>') {
      }
    } else if (accept(U"?")) {
      for (bool is_set = true; !accept(U":");) {
        const char32_t flag = next();
        if (flag == ')') return {};
        if (flag != 'i' && flag != 's' && flag != '-')
          fail<UnsupportedError>("in the pattern, only the flags i and s may follow '(?'");
        if (flag == '-') is_set = false;
        if (flag == 'i') ignores_case_ = is_set;
        if (flag == 's') dot_takes_newline_ = is_set;
      }
    }
    States states = alternatives(depth + 1);
    next();
    std::tie(ignores_case_, dot_takes_newline_) = outer_flags;
    return states;
  }

  std::optional<Test> perl_class() {
    if (rest_.size() < 2 || rest_.front() != '\\') return std::nullopt;
    const size_t which = std::u32string_view(U"dswDSW").find(rest_[1]);
    if (which == std::u32string_view::npos) return std::nullopt;
    rest_.remove_prefix(2);
    return test_for(which % 3 == 0 ? U"09" : which % 3 == 1 ? U"\t\n\f\r  " : kWord, which >= 3);
  }

  std::optional<Test> posix_class() {
    const std::map<std::u32string, std::u32string_view> classes{
        {U"alnum", U"09AZaz"},      {U"alpha", U"AZaz"},
        {U"blank", U"\t\t  "},      {U"digit", U"09"},
        {U"graph", U"!~"},          {U"lower", U"az"},
        {U"print", U" ~"},          {U"punct", U"!/:@[`{~"},
        {U"space", U"\t\r  "},      {U"upper", U"AZ"},
        {U"word", kWord},           {U"xdigit", U"09AFaf"},
        {U"ascii", {U"\0\x7f", 2}}, {U"cntrl", {U"\0\x1f\x7f\x7f", 4}}};
    for (const auto& [name, ranges] : classes) {
      if (accept(U"[:" + name + U":]")) return test_for(ranges, false);
      if (accept(U"[:^" + name + U":]")) return test_for(ranges, true);
    }
    return std::nullopt;
  }

  Test character_class() {
    const bool is_negated = accept(U"^");
    std::vector<Test> members;
    while (members.empty() || !accept(U"]")) {
      std::optional<Test> member = rest_.starts_with(U"[:") ? posix_class() : perl_class();
      if (!member) {
        const char32_t first = character();
        const char32_t last = !rest_.starts_with(U"-]") && accept(U"-") ? character() : first;
        if (last < first) fail<ModelError>("the pattern has a range that runs backwards");
        member = test_for(std::u32string{first, last}, false);
      }
      members.push_back(in_any_case(*member));
    }
    return [members, is_negated](char32_t one) {
      return std::ranges::any_of(members, [&](const Test& test) { return test(one); }) != is_negated;
    };
  }

  char32_t character() {
    if (!accept(U"\\")) return next();
    if (accept(U"x")) {
      const bool is_braced = accept(U"{");
      const std::optional<int> code = number(16, is_braced ? 6 : 2);
      if (!code || (is_braced && !accept(U"}"))) fail<ModelError>("the pattern has a wrong escape \\x");
      return *code;
    }
    const char32_t escaped = next();
    if (const size_t which = std::u32string_view(U"afnrtv").find(escaped); which != std::u32string_view::npos)
      return U"\a\f\n\r\t\v"[which];
    if (is_in(U"09AZaz", escaped))
      fail<UnsupportedError>("the escape \\{} in the pattern is not supported", to_utf8({&escaped, 1}));
    return escaped;
  }

  [[nodiscard]] Test in_any_case(Test test) const {
    if (!ignores_case_) return test;
    return [test = std::move(test)](char32_t one) {
      return test(one) || test(to_lower(one)) || test(to_upper(one));
    };
  }

  std::u32string_view rest_;
  bool ignores_case_ = false;
  bool dot_takes_newline_ = false;
};

}  // namespace

Regex::Regex(std::string_view pattern) : states_(Parser(code_points_of(pattern)).parse()) {}

bool Regex::matches_all_of(std::string_view utf8) const {
  const std::u32string characters = code_points_of(utf8);
  return longest_match_at(characters, 0) == characters.size();
}

std::optional<size_t> Regex::longest_match_at(std::u32string_view characters, size_t start) const {
  constexpr size_t kNever = SIZE_MAX;
  // The last position at which each state was reached. One more stands for the end of the pattern.
  std::vector<size_t> reached_at(states_.size() + 1, kNever);
  std::vector<size_t> pending{0};
  for (size_t position = start; !pending.empty(); ++position) {
    const char32_t before = position > 0 ? characters[position - 1] : kNoCharacter;
    const char32_t character = position < characters.size() ? characters[position] : kNoCharacter;
    std::vector<size_t> after;
    while (!pending.empty()) {
      const size_t number = pending.back();
      pending.pop_back();
      if (std::exchange(reached_at[number], position) == position || number == states_.size()) continue;
      const State& state = states_[number];
      if (state.takes) {
        if (character != kNoCharacter && state.takes(character)) after.push_back(number + 1);
      } else if (!state.requires_place || state.requires_place(before, character)) {
        for (const int jump : state.jumps) pending.push_back(number + jump);
      }
    }
    pending = std::move(after);
  }
  return reached_at.back() == kNever ? std::nullopt : std::optional(reached_at.back() - start);
}

}  // namespace pumice
