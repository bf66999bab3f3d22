// TfIdfVectorizer, which counts how often each n-gram of a fixed vocabulary (the "pool") occurs in its input.
#include <algorithm>
#include <utility>

#include "onnx/ops/host_values.hpp"

namespace pumice::onnx::ops {
namespace {

using Tokens = std::vector<std::string>;

Tokens tokens_of(const Value& tensor) {
  if (tensor.type() == string) return {tensor.strings().begin(), tensor.strings().end()};
  Tokens tokens;
  for (const int64_t number : integers_of(tensor)) tokens.push_back(std::to_string(number));
  return tokens;
}

struct GramPool {
  explicit GramPool(const NodeView& node) {
    const std::optional<Value> given = first_given(node.node(), {"pool_strings", "pool_int64s"});
    if (!given) fail<ModelError>("it has no pool");
    is_of_strings = given->type() == string;
    const Tokens all = tokens_of(*given);
    const std::vector<int64_t> indices = node.integers("ngram_indexes");
    std::vector<int64_t> starts = node.integers("ngram_counts");
    longest = std::ssize(starts);
    starts.push_back(std::ssize(all));
    if (!std::ranges::is_sorted(starts) || starts.front() < 0 || indices.empty() ||
        std::ranges::min(indices) < 0 || std::ranges::max(indices) >= INT32_MAX) {
      fail<ModelError>("its ngram_counts or ngram_indexes are out of range");
    }
    size_t count = 0;
    for (int64_t length = 1; length <= longest; ++length) {
      for (int64_t start = starts[length - 1]; start + length <= starts[length]; start += length) {
        if (count == indices.size()) fail<ModelError>("it has more n-grams than ngram_indexes");
        columns.emplace(Tokens(all.begin() + start, all.begin() + start + length), indices[count++]);
      }
    }
    width = std::ranges::max(indices) + 1;
    weights = node.attribute<std::vector<float>>("weights");
    if (weights.empty()) weights.assign(width, 1);
    if (std::ssize(weights) < width) fail<ModelError>("it has too few weights");
  }

  std::map<Tokens, int64_t> columns;
  /// The weight of each column of the output.
  std::vector<float> weights;
  bool is_of_strings;
  int64_t longest;
  int64_t width;
};

void count_row(const NodeView& node, const GramPool& pool, std::span<const std::string> row,
               std::span<float> counts) {
  const int64_t length = std::ssize(row);
  const int64_t longest = std::min(node.count("max_gram_length"), pool.longest);
  for (int64_t skip = 0; skip <= node.integer("max_skip_count") && skip < length; ++skip) {
    // Skipping tokens makes no difference to a 1-gram, so 1-grams are counted only in the pass with no skip.
    const int64_t shortest = std::max<int64_t>(node.count("min_gram_length"), skip > 0 ? 2 : 1);
    for (int64_t start = 0; start < length; ++start) {
      Tokens gram;
      for (int64_t at = start; at < length && std::ssize(gram) < longest; at += skip + 1) {
        gram.push_back(row[at]);
        const auto found = std::ssize(gram) >= shortest ? pool.columns.find(gram) : pool.columns.end();
        if (found != pool.columns.end()) ++counts[found->second];
      }
    }
  }
}

void run_vectorizer(HostContext& node) {
  const auto& pool = node.prepared<GramPool>();
  std::vector<int64_t> shape = node.input(0).shape();
  if (shape.empty() || shape.size() > 2)
    fail<ArgumentError>("its input has the shape {}, but must have 1 or 2 axes", shape);
  if (pool.is_of_strings != (node.input(0).type() == string))
    fail<ModelError>("its pool is not of the type of its input");
  const Tokens tokens = tokens_of(node.input(0));
  const int64_t length = std::exchange(shape.back(), pool.width);
  std::vector<float> counts(element_count(shape));
  for (int64_t row = 0; row * pool.width < std::ssize(counts); ++row) {
    count_row(node, pool, std::span(tokens).subspan(row * length, length),
              std::span(counts).subspan(row * pool.width, pool.width));
  }
  const std::string mode = node.string("mode", "");
  for (size_t i = 0; mode != "TF" && i < counts.size(); ++i) {
    counts[i] = (mode == "IDF" ? std::min(counts[i], 1.0F) : counts[i]) * pool.weights[i % pool.width];
  }
  node.set_output({shape, counts});
}

}  // namespace

void add_tf_idf(Registry& registry) {
  registry.add_on_host("TfIdfVectorizer", 9,
                       {{{"X", kIndexTypes | kString}},
                        {{"Y", {float32}}},
                        {{"max_gram_length", Kind::integer, "", required},
                         {"max_skip_count", Kind::integer, "", required},
                         {"min_gram_length", Kind::integer, "", required},
                         {"mode", Kind::string, "TF|IDF|TFIDF", required},
                         {"ngram_counts", Kind::integers, "", required},
                         {"ngram_indexes", Kind::integers, "", required},
                         {"pool_int64s", Kind::integers},
                         {"pool_strings", Kind::strings},
                         {"weights", Kind::reals}}},
                       run_vectorizer);
}

}  // namespace pumice::onnx::ops
