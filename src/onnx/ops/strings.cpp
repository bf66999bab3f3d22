// Operators that look inside strings.
#include <algorithm>
#include <set>

#include "onnx/ops/host_values.hpp"
#include "support/regex.hpp"
#include "support/unicode.hpp"

namespace pumice::onnx::ops {
namespace {

using Strings = std::vector<std::string>;

/// For each element of the broadcast result, the position of its element in `x`.
Value broadcast_positions(const Value& x, const Value& other) {
  ir::Guards guards;
  const Shape own(x.shape().begin(), x.shape().end());
  const Shape shape = ir::broadcast_shapes(guards, own, {other.shape().begin(), other.shape().end()});
  const Tensor positions = ir::map(own, [&](const Indices& at) { return ir::flatten(at, own); });
  return value_of(
      ir::map(shape, [&](const Indices& at) { return ir::load_broadcast(guards, positions, shape, at); }));
}

void run_string_concat(HostContext& node) {
  const Value left = broadcast_positions(node.input(0), node.input(1));
  const Value right = broadcast_positions(node.input(1), node.input(0));
  Strings joined;
  for (int64_t i = 0; i < left.size(); ++i) {
    joined.push_back(node.input(0).strings()[element_as_int(left, i)] +
                     node.input(1).strings()[element_as_int(right, i)]);
  }
  node.set_output({left.shape(), std::move(joined)});
}

/// Without a delimiter, the string is split at each run of white space, and no empty word is returned.
Strings pieces_of(std::string_view rest, std::string_view delimiter, int64_t most_splits) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  Strings pieces;
  while (true) {
    if (delimiter.empty()) {
      rest.remove_prefix(std::min(rest.find_first_not_of(kSpace), rest.size()));
      if (rest.empty()) return pieces;
    }
    const size_t end = std::ssize(pieces) == most_splits ? rest.npos
                       : delimiter.empty()               ? rest.find_first_of(kSpace)
                                                         : rest.find(delimiter);
    pieces.emplace_back(rest.substr(0, end));
    if (end == rest.npos) return pieces;
    rest.remove_prefix(end + delimiter.size());
  }
}

void run_string_split(HostContext& node) {
  std::vector<Strings> rows;
  std::vector<int64_t> counts;
  for (const std::string& each : node.input(0).strings()) {
    counts.push_back(std::ssize(
        rows.emplace_back(pieces_of(each, node.string("delimiter", ""), node.integer("maxsplit", -1)))));
  }
  std::vector<int64_t> shape = node.input(0).shape();
  node.set_output({shape, counts}, 1);
  shape.push_back(counts.empty() ? 0 : std::ranges::max(counts));
  Strings padded;
  for (Strings& row : rows) {
    row.resize(shape.back());
    std::ranges::move(row, std::back_inserter(padded));
  }
  node.set_output({shape, std::move(padded)});
}

/// Turkish and Azerbaijani pair a dotted and a dotless i, each with its own capital. In all other languages,
/// single letters map alike.
bool has_dotless_i(const NodeView& node) {
  const std::string locale = node.string("locale", "");
  const std::string language = locale.substr(0, locale.find_first_of("_-."));
  return language == "tr" || language == "az";
}

std::string in_case(const std::string& word, std::string_view action, bool has_dotless_i) {
  if (action == "NONE") return word;
  std::u32string letters = code_points_of(word);
  if (has_dotless_i && action == "LOWER") std::ranges::replace(letters, U'I', U'\u0131');
  if (has_dotless_i && action == "UPPER") std::ranges::replace(letters, U'i', U'\u0130');
  std::ranges::transform(letters, letters.begin(), action == "LOWER" ? to_lower : to_upper);
  return to_utf8(letters);
}

class StopWords {
 public:
  explicit StopWords(const NodeView& node)
      : compared_(node.flag("is_case_sensitive") ? "NONE" : "LOWER"), has_dotless_i_(has_dotless_i(node)) {
    for (const std::string& word : node.attribute<Strings>("stopwords"))
      words_.insert(in_case(word, compared_, has_dotless_i_));
  }

  [[nodiscard]] bool contain(const std::string& word) const {
    return !words_.empty() && words_.contains(in_case(word, compared_, has_dotless_i_));
  }

 private:
  std::string_view compared_;
  bool has_dotless_i_;
  std::set<std::string> words_;
};

void run_normalizer(HostContext& node) {
  std::vector<int64_t> shape = node.input(0).shape();
  if (shape.size() != 1 && (shape.size() != 2 || shape.front() != 1))
    fail<ArgumentError>("its input has the shape {}, but must be one row", shape);
  const auto& stop_words = node.prepared<StopWords>();
  Strings kept;
  for (const std::string& word : node.input(0).strings()) {
    if (!stop_words.contain(word))
      kept.push_back(in_case(word, node.string("case_change_action", "NONE"), has_dotless_i(node)));
  }
  if (kept.empty()) kept.emplace_back();
  shape.back() = std::ssize(kept);
  node.set_output({shape, std::move(kept)});
}

struct Pattern : Regex {
  explicit Pattern(const NodeView& node) : Regex(node.string("pattern", "")) {}
};

void run_full_match(HostContext& node) {
  const auto& pattern = node.prepared<Pattern>();
  std::vector<bool> matches;
  for (const std::string& each : node.input(0).strings()) matches.push_back(pattern.matches_all_of(each));
  node.set_output(booleans(node.input(0).shape(), matches));
}

}  // namespace

void add_strings(Registry& registry) {
  constexpr Parameter kText{"X", kString};
  registry.add_on_host("StringConcat", 20, {{kText, {"Y", kString}}, {kText}}, run_string_concat);
  registry.add_on_host(
      "StringSplit", 20,
      {{kText}, {kText, {"Z", kInt64}}, {{"delimiter", Kind::string}, {"maxsplit", Kind::integer}}},
      run_string_split);
  registry.add_on_host("StringNormalizer", 10,
                       unary_signature(kString, {{"case_change_action", Kind::string, "NONE|LOWER|UPPER"},
                                                 {"is_case_sensitive", Kind::integer},
                                                 {"locale", Kind::string},
                                                 {"stopwords", Kind::strings}}),
                       run_normalizer);
  registry.add_on_host("RegexFullMatch", 20, {{kText}, {{"Y", kBoolean}}, {{"pattern", Kind::string}}},
                       run_full_match);
}

}  // namespace pumice::onnx::ops
