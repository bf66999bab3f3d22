// The operators of com.microsoft that turn text into features, as converters of scikit-learn's vectorisers
// write them.
#include <algorithm>
#include <bit>

#include "onnx/ops/host_values.hpp"
#include "support/regex.hpp"
#include "support/unicode.hpp"

namespace pumice::onnx::ops {
namespace {

/// MurmurHash3_x86_32.
uint32_t murmur_hash(std::span<const std::byte> key, uint32_t hash) {
  for (size_t start = 0; start < key.size(); start += 4) {
    const size_t length = std::min<size_t>(key.size() - start, 4);
    uint32_t word = 0;
    for (size_t i = 0; i < length; ++i) word |= std::to_integer<uint32_t>(key[start + i]) << (8 * i);
    hash ^= std::rotl(word * 0xcc9e2d51U, 15) * 0x1b873593U;
    if (length == 4) hash = (std::rotl(hash, 13) * 5) + 0xe6546b64U;
  }
  hash ^= static_cast<uint32_t>(key.size());
  hash = (hash ^ (hash >> 16U)) * 0x85ebca6bU;
  hash = (hash ^ (hash >> 13U)) * 0xc2b2ae35U;
  return hash ^ (hash >> 16U);
}

KnownType hash_type(const Node& node) {
  const auto* positive = std::get_if<int64_t>(node.attribute("positive"));
  return positive == nullptr || *positive == 1 ? uint32 : int32;
}

void run_murmur_hash(HostContext& node) {
  const Value& x = node.input(0);
  const size_t width = byte_size(x.type());
  std::vector<uint32_t> hashes;
  for (int64_t i = 0; i < x.size(); ++i) {
    const std::span<const std::byte> key =
        x.type() == string ? std::as_bytes(std::span(x.strings()[i])) : x.bytes().subspan(i * width, width);
    hashes.push_back(murmur_hash(key, static_cast<uint32_t>(node.integer("seed"))));
  }
  node.set_output(
      Value::copy_of(hash_type(node.node()).value(), x.shape(), std::as_bytes(std::span(hashes))));
}

/// Finds either the tokens themselves or what separates them. A pattern takes its longest match.
class Tokenizer {
 public:
  using Tokens = std::vector<std::string_view>;

  explicit Tokenizer(const NodeView& node) : least_length_(node.count("mincharnum")) {
    const auto separators = node.attribute<std::vector<std::string>>("separators");
    const std::string token = node.string("tokenexp", "");
    if (separators.empty() == token.empty()) fail<ModelError>("it needs either separators or tokenexp");
    if (token == "." || separators == std::vector<std::string>{""}) {
      token_.emplace("(?s:.)");
    } else if (separators.empty()) {
      token_.emplace(token);
    } else {
      for (const std::string& separator : separators) separators_.emplace_back(separator);
    }
  }

  /// They are parts of `utf8`.
  [[nodiscard]] Tokens tokens_of(std::string_view utf8) const {
    // No pattern matches an invalid byte, so tokens would silently lose those.
    if (!is_valid_utf8(utf8)) fail<ArgumentError>("its input {} is not valid UTF-8", quote(utf8));
    if (token_) return matches_in(utf8);
    Tokens pieces{utf8};
    for (const Regex& separator : separators_) {
      for (const std::string_view piece : std::exchange(pieces, {})) split(piece, separator, pieces);
    }
    return pieces;
  }

 private:
  static bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

  static size_t character_after(std::string_view utf8, size_t position) {
    return std::find_if(utf8.begin() + position + 1, utf8.end(), starts_character) - utf8.begin();
  }

  /// The first match from the byte `start` on that has at least `least_length` characters, which is not 0.
  static std::optional<std::string_view> next_match(const Regex& pattern, std::string_view utf8, size_t start,
                                                    size_t least_length) {
    while (start < utf8.size()) {
      const std::optional<std::string_view> match = pattern.find(utf8, start);
      if (!match || length_of(*match) >= least_length) return match;
      start = match->data() - utf8.data();
      if (start < utf8.size()) start = character_after(utf8, start);
    }
    return std::nullopt;
  }

  static size_t length_of(std::string_view utf8) { return std::ranges::count_if(utf8, starts_character); }

  [[nodiscard]] Tokens matches_in(std::string_view utf8) const {
    Tokens tokens;
    size_t start = 0;
    while (const auto token = next_match(*token_, utf8, start, least_length_)) {
      tokens.push_back(*token);
      start = token->data() + token->size() - utf8.data();
    }
    return tokens;
  }

  void split(std::string_view utf8, const Regex& separator, Tokens& pieces) const {
    for (size_t start = 0; start < utf8.size();) {
      const std::string_view gap = next_match(separator, utf8, start, 1).value_or(utf8.substr(utf8.size()));
      const std::string_view piece(utf8.data() + start, gap.data());
      if (length_of(piece) >= least_length_) pieces.push_back(piece);
      start += piece.size() + gap.size();
    }
  }

  size_t least_length_;
  std::optional<Regex> token_;
  std::vector<Regex> separators_;
};

void run_tokenizer(HostContext& node) {
  const Value& x = node.input(0);
  std::vector<int64_t> shape = x.shape();
  if (shape.empty() || shape.size() > 2)
    fail<ArgumentError>("its input has the shape {}, but must have 1 or 2 axes", shape);
  const auto& tokenizer = node.prepared<Tokenizer>();
  if (x.size() == 0) return node.set_output(x);
  std::vector<std::vector<std::string>> rows;
  size_t width = 0;
  for (const std::string& utf8 : x.strings()) {
    const Tokenizer::Tokens tokens = tokenizer.tokens_of(utf8);
    rows.emplace_back(tokens.begin(), tokens.end());
    width = std::max(width, tokens.size());
  }
  // Where there is no token at all, there are no marks either.
  const bool marks = node.flag("mark") && width > 0;
  shape.push_back(static_cast<int64_t>(width) + (marks ? 2 : 0));
  std::vector<std::string> padded;
  for (std::vector<std::string>& row : rows) {
    if (marks) {
      row.insert(row.begin(), "\x02");
      row.emplace_back("\x03");
    }
    row.resize(shape.back(), node.string("pad_value", ""));
    std::ranges::move(row, std::back_inserter(padded));
  }
  node.set_output({shape, std::move(padded)});
}

}  // namespace

void add_contrib_text(Registry& registry) {
  add_contrib_on_host(registry, "MurmurHash3",
                      {{{"X", {int32, uint32, int64, uint64, float32, float64, string}}},
                       {{"Y", {int32, uint32}}},
                       {{"positive", Kind::integer}, {"seed", Kind::integer}},
                       hash_type},
                      run_murmur_hash);
  add_contrib_on_host(registry, "Tokenizer",
                      unary_signature(kString, {{"mark", Kind::integer, "", required},
                                                {"mincharnum", Kind::integer, "", required},
                                                {"pad_value", Kind::string, "", required},
                                                {"separators", Kind::strings},
                                                {"tokenexp", Kind::string}}),
                      run_tokenizer);
}

}  // namespace pumice::onnx::ops
