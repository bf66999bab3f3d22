// Pack and Unpack. Along an axis, each group of codes is one number, with the codes as its digits. These
// numbers lie end to end in a stream of bits, lowest first, which is cut into words.
#include <bit>

#include "onnx/ops/parallel.hpp"

namespace pumice::onnx::ops {
namespace {

struct CodeGroups {
  int64_t radix;
  int64_t size;
  /// The bits of a group's number.
  int width;
};

CodeGroups code_groups(const NodeContext& node) {
  const bool has_radix = node.has_attribute("radix");
  if (has_radix == node.has_attribute("bits") || has_radix != node.has_attribute("group_size"))
    fail<ModelError>("it needs either the attribute bits, or both radix and group_size");
  const int64_t radix = has_radix ? node.count("radix") : int64_t{1} << node.integer("bits");
  if (radix < 2 || radix > 256) fail<ModelError>("its radix is {}, but must be from 2 to 256", radix);
  const int64_t size = node.count("group_size");
  int64_t limit = 1;
  for (int64_t digit = 0; digit < size; ++digit, limit *= radix) {
    if (limit > INT64_MAX / radix) fail<ModelError>("a group of {} codes does not fit 63 bits", size);
  }
  return {radix, size, static_cast<int>(std::bit_width(static_cast<uint64_t>(limit - 1)))};
}

ElementType type_for(const CodeGroups& groups) { return groups.width > 32 ? uint64 : uint32; }

/// How many numbers of `to` bits hold `count` numbers of `from` bits. The count of bits is never formed, as
/// it may not fit an index.
Expr recut_count(const Expr& count, int from, int to) {
  return (count / to * from) + ceil_div(count % to * from, to);
}

/// Reads rows of numbers of `from` bits as `count` numbers of `to` bits. The type must hold either.
Tensor recut(const Tensor& rows, int from, int to, const Expr& count) {
  const ElementType type = rows.type();
  return ir::map({rows.shape()[0], count}, [&](const Indices& at) {
    // The cuts coincide after every `from` results, which take `to` sources.
    const Expr first_bit = at[1] % from * to;
    const Expr first_source = (at[1] / from * to) + (first_bit / from);
    const Expr skipped = cast(type, first_bit % from);
    Expr number = shift_right(load_or_zero(rows, {at[0], first_source}), skipped);
    for (int more = 1; (more - 1) * from < to - 1; ++more) {
      number = number + shift_left(load_or_zero(rows, {at[0], first_source + more}), (more * from) - skipped);
    }
    return bit_and(number, UINT64_MAX >> (64 - to));
  });
}

KnownType word_type(const Node& node) { return type_attribute(node, "output_type").value_or(uint8); }

void lower_pack(NodeContext& node) {
  const Tensor& x = node.input(0);
  const size_t axis = resolve_axis(node.integer("axis", -1), x.rank());
  const CodeGroups groups = code_groups(node);
  const Tensor codes = converted(rows_along(x, axis), type_for(groups));
  const Tensor numbers =
      ir::map({codes.shape()[0], ceil_div(codes.shape()[1], groups.size)}, [&](const Indices& at) {
        Expr number = expr::literal(codes.type(), 0);
        for (int64_t digit = groups.size; digit-- > 0;)
          number = (number * groups.radix) + load_or_zero(codes, {at[0], (at[1] * groups.size) + digit});
        return number;
      });
  const ElementType word = word_type(node.node()).value();
  const Expr count = recut_count(numbers.shape()[1], groups.width, bit_size(word));
  node.set_output(
      converted(from_rows(recut(numbers, groups.width, bit_size(word), count), x.shape(), axis), word));
}

void lower_unpack(NodeContext& node) {
  const Tensor& x = node.input(0);
  const size_t axis = resolve_axis(node.integer("axis", -1), x.rank());
  const CodeGroups groups = code_groups(node);
  const Expr wanted = to_index(node.known_scalar(1));
  node.require(less_equal(0, wanted), "its count is negative");
  const Expr count = max(wanted, 0);
  const Expr group_count = ceil_div(count, groups.size);
  const int word_bits = bit_size(x.type());
  require_shape(node, x, replaced(x.shape(), axis, recut_count(group_count, groups.width, word_bits)),
                "the input");
  const Tensor numbers =
      recut(converted(rows_along(x, axis), type_for(groups)), word_bits, groups.width, group_count);
  const Tensor codes = ir::map({numbers.shape()[0], count}, [&](const Indices& at) {
    const Expr radix = expr::literal(numbers.type(), groups.radix);
    return cast(uint8, numbers({at[0], at[1] / groups.size}) /
                           pow(radix, cast(numbers.type(), at[1] % groups.size)) % radix);
  });
  node.set_output(from_rows(codes, x.shape(), axis));
}

}  // namespace

void add_bit_packing(Registry& registry) {
  constexpr Types kWords{uint8, uint32};
  std::vector<AttributeRule> attributes{{"axis", Kind::integer},
                                        {"bits", Kind::integer, "1|2|3|4|5|6|7|8"},
                                        {"group_size", Kind::integer},
                                        {"radix", Kind::integer}};
  registry.add(
      {"Unpack", 29, {{{"X", kWords}, {"count", kInt64}}, {{"Y", {uint8}}}, attributes}, lower_unpack});
  attributes.push_back({"output_type", Kind::element_type, "2|12"});
  registry.add({"Pack", 29, {{{"X", {uint8}}}, {{"Y", kWords}}, attributes, word_type}, lower_pack});
}

}  // namespace pumice::onnx::ops
