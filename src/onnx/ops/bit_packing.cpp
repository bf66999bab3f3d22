// Pack and Unpack. The values along an axis are split into groups, and each group is encoded as one number
// whose digits in base `radix` are the values. These numbers are laid end to end in a stream of bits, lowest
// bit first, and the stream is cut into the words of the packed tensor.
#include <bit>

#include "onnx/ops/parallel.hpp"

namespace pumice::onnx::ops {
namespace {

struct ValueGroups {
  int64_t radix;
  int64_t size;
  /// The number of bits that one encoded group takes.
  int width;
};

ValueGroups value_groups(const NodeContext& node) {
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

ElementType type_for(const ValueGroups& groups) { return groups.width > 32 ? uint64 : uint32; }

/// How many numbers of `to` bits are needed to hold `count` numbers of `from` bits. The formula avoids
/// computing the total number of bits, which may overflow a 32-bit index.
Expr recut_count(const Expr& count, int from, int to) {
  return (count / to * from) + ceil_div(count % to * from, to);
}

/// Treats each row, whose elements have `from` bits, as one bit stream, and cuts it into `count` numbers of
/// `to` bits. The element type of `rows` must be wide enough for both widths.
Tensor recut(const Tensor& rows, int from, int to, const Expr& count) {
  const ElementType type = rows.type();
  return ir::map({rows.shape()[0], count}, [&](const Indices& at) {
    // Every `from` results take exactly `to` source elements, so the pattern repeats with that period.
    // Counting bits only within one period keeps the indices small.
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
  const ValueGroups groups = value_groups(node);
  const Tensor values = converted(rows_along(x, axis), type_for(groups));
  const Tensor numbers =
      ir::map({values.shape()[0], ceil_div(values.shape()[1], groups.size)}, [&](const Indices& at) {
        Expr number = expr::literal(values.type(), 0);
        for (int64_t digit = groups.size; digit-- > 0;)
          number = (number * groups.radix) + load_or_zero(values, {at[0], (at[1] * groups.size) + digit});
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
  const ValueGroups groups = value_groups(node);
  const Expr wanted = to_index(node.known_scalar(1));
  node.require(less_equal(0, wanted), "its count is negative");
  const Expr count = max(wanted, 0);
  const Expr group_count = ceil_div(count, groups.size);
  const int word_bits = bit_size(x.type());
  require_shape(node, x, replaced(x.shape(), axis, recut_count(group_count, groups.width, word_bits)),
                "the input");
  const Tensor numbers =
      recut(converted(rows_along(x, axis), type_for(groups)), word_bits, groups.width, group_count);
  const Tensor values = ir::map({numbers.shape()[0], count}, [&](const Indices& at) {
    const Expr radix = expr::literal(numbers.type(), groups.radix);
    return cast(uint8, numbers({at[0], at[1] / groups.size}) /
                           pow(radix, cast(numbers.type(), at[1] % groups.size)) % radix);
  });
  node.set_output(from_rows(values, x.shape(), axis));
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
