#include "onnx/ops/rotary_embeddings.hpp"

namespace pumice::onnx::ops {
namespace {

void check_positions(NodeContext& node, const Tensor& positions, const Tensor& cache) {
  require_rank(cache, 2, 2);
  check_all(
      node, positions.shape(),
      [&](const Indices& at) { return in_range(to_index(positions(at)), cache.shape()[0]); },
      "a position lies beyond its caches of cosines and sines");
}

/// Rotates the node's first input, which is either split into heads or has them along its last axis.
Tensor rotated_input(NodeContext& node, const Rotation& rotation) {
  const Tensor& given = node.input(0);
  const int64_t stated = node.integer("rotary_embedding_dim");
  if (stated != 0 && !node.decide(equal(rotation.features, stated)))
    fail<UnsupportedError>("its caches must have half of rotary_embedding_dim columns");
  if (given.rank() == 4) return rotated(node, given, rotation);

  node.require(less(0, rotation.features), "its caches are empty");
  const int64_t heads = node.integer("num_heads") != 0
                            ? node.count("num_heads")
                            : node.freeze({max(given.shape()[2] / rotation.features, 1)})[0];
  const Tensor x = split_heads(node, given, heads);
  if (stated == 0)
    node.require(equal(x.shape()[3], rotation.features), "its caches do not fit the size of a head");
  return merged_heads(rotated(node, x, rotation));
}

const Expr& tokens_to_rotate(const NodeContext& node) {
  const Tensor& given = node.input(0);
  require_rank(given, 3, 4);
  return given.shape()[given.rank() - 2];
}

Tensor counted_from(const Expr& first, const Expr& length) {
  return ir::map({1, length}, [&](const Indices& at) { return first + cast(first.type(), at[1]); });
}

void lower_contrib_rotary_embedding(NodeContext& node) {
  const Expr& length = tokens_to_rotate(node);
  const Tensor positions = node.input(1).rank() == 2 ? node.input(1) : counted_from(node.scalar(1), length);
  node.set_output(rotated_input(node, rotation_at(node, 2, positions, node.flag("interleaved"))));
}

/// A token has three positions: its time, its row and its column in an image. Each column of the caches is
/// looked up at one of the three.
void lower_multimodal_rotary_embedding(NodeContext& node) {
  const Expr& length = tokens_to_rotate(node);
  const Expr& batch = node.input(0).shape()[0];
  const Tensor& positions = node.input(1);
  require_shape(node, positions, {3, batch, length}, "the input position_ids");
  const std::vector<int64_t> sections = sizes_attribute(node, "mrope_section", 3, 0);
  const auto position_for = [&](const Expr& column) {
    if (!node.flag("mrope_layout"))
      return select(less(column, sections[0]), 0, select(less(column, sections[0] + sections[1]), 1, 2));
    const Expr turn = column % 3;
    return select(less(column / 3, select(equal(turn, 1), sections[1], sections[2])), turn, 0);
  };
  const auto rows = [&](const Tensor& cache) {
    check_positions(node, positions, cache);
    node.require(equal(cache.shape()[1], sections[0] + sections[1] + sections[2]),
                 "its mrope_section {} must add up to the columns of its caches", sections);
    return ir::map({batch, length, cache.shape()[1]}, [&](const Indices& at) {
      return cache({to_index(positions({position_for(at[2]), at[0], at[1]})), at[2]}) * node.real("scale", 1);
    });
  };
  const Tensor cosines = rows(node.input(2));
  node.set_output(
      rotated_input(node, {cosines, rows(node.input(3)), cosines.shape()[2] * 2, node.flag("interleaved")}));
}

}  // namespace

Rotation rotation_at(NodeContext& node, size_t first_cache, const Tensor& positions, bool interleaves) {
  const auto rows = [&](const Tensor& cache) {
    check_positions(node, positions, cache);
    return ir::map(joined({positions.shape(), {cache.shape()[1]}}),
                   [&](const Indices& at) { return cache({to_index(positions(part(at, 0, 2))), at[2]}); });
  };
  const Tensor cosines = rows(node.input(first_cache));
  return {cosines, rows(node.input(first_cache + 1)), cosines.shape()[2] * 2, interleaves};
}

void add_rotary_embeddings(Registry& registry) {
  Signature signature{
      {{"input", kFloatT}, {"position_ids", kInt64}, {"cos_cache", kFloatT}, {"sin_cache", kFloatT}},
      {{"output", kFloatT}},
      {{"interleaved", Kind::integer},
       {"is_packed_batching", Kind::integer, "0"},
       {"num_heads", Kind::integer},
       {"rotary_embedding_dim", Kind::integer}}};
  add_contrib(registry, "RotaryEmbedding", signature, lower_contrib_rotary_embedding);
  signature.attributes.insert(signature.attributes.end(), {{"mrope_layout", Kind::integer, "0|1"},
                                                           {"mrope_section", Kind::integers, "", required},
                                                           {"scale", Kind::real}});
  add_contrib(registry, "MRotaryEmbedding", signature, lower_multimodal_rotary_embedding);
}

}  // namespace pumice::onnx::ops
