// Operators that cut, join or pad tensors along their axes.
#include <algorithm>

#include "onnx/ops/sampling.hpp"

namespace pumice::onnx::ops {
namespace {

/// The elements that a slice takes along one axis.
struct Range {
  Expr first;
  Expr count;
  int64_t step = 1;
};

/// Turns the start or end of a slice into a position, clamped between `low` and `high`. A negative value
/// counts from the end of the axis, whose length is `size`.
Expr resolve_end(NodeContext& node, const Expr& end, const Expr& size, const Expr& low, const Expr& high) {
  if (end.as_int() == INT32_MAX) return high;
  if (end.as_int() == INT32_MIN) return min(low, high);
  const bool from_back = node.decide(less(end, 0));
  Expr position = from_back ? end + size : end;
  // A bound that the model computed from dynamic sizes nearly always lies within the axis. Assuming so with a
  // guard, instead of clamping, keeps the expressions for later sizes simple.
  if (!end.as_int() && node.decide(less_equal(low, position) && less_equal(position, high))) return position;
  return clamp(position, low, high);
}

Range resolve_range(NodeContext& node, const Expr& size, const Expr& start, const Expr& end, int64_t step) {
  if (step == 0) fail<ModelError>("a step is 0");
  const Expr high = step > 0 ? size : size - 1;
  const Expr first = resolve_end(node, start, size, 0, high);
  const Expr last = resolve_end(node, end, size, step > 0 ? 0 : -1, high);
  return {first, max(ceil_div(step > 0 ? last - first : first - last, std::abs(step)), 0), step};
}

std::vector<Range> whole_ranges(const Tensor& x) {
  std::vector<Range> ranges;
  for (const Expr& size : x.shape()) ranges.push_back({0, size});
  return ranges;
}

Tensor sliced(const Tensor& x, const std::vector<Range>& ranges) {
  Shape shape;
  for (const Range& range : ranges) shape.push_back(range.count);
  return ir::map(shape, [&](const Indices& at) {
    Indices source;
    for (const Range& range : ranges) source.push_back(range.first + (at[source.size()] * range.step));
    return x(source);
  });
}

/// The axes listed by the attribute `axes` or the input at `position`. If neither is given, the first `count`
/// axes.
std::vector<size_t> chosen_axes(NodeContext& node, size_t position, size_t count) {
  std::vector<int64_t> axes = node.freeze(node.list("axes", position));
  if (axes.empty()) {
    while (axes.size() < count) axes.push_back(std::ssize(axes));
  }
  return resolve_axes(axes, node.input(0).rank());
}

void lower_slice(NodeContext& node) {
  const Tensor& x = node.input(0);
  const Indices starts = node.list("starts", 1);
  const Indices ends = node.list("ends", 2);
  const std::vector<size_t> axes = chosen_axes(node, 3, starts.size());
  std::vector<int64_t> steps = node.freeze(node.list("steps", 4));
  if (steps.empty()) steps.assign(starts.size(), 1);
  require_count(ends.size(), starts.size(), "ends");
  require_count(axes.size(), starts.size(), "axes");
  require_count(steps.size(), starts.size(), "steps");
  std::vector<Range> ranges = whole_ranges(x);
  for (size_t entry = 0; entry < axes.size(); ++entry) {
    ranges[axes[entry]] =
        resolve_range(node, x.shape()[axes[entry]], starts[entry], ends[entry], steps[entry]);
  }
  node.set_output(sliced(x, ranges));
}

Shape split_sizes(NodeContext& node, const Expr& whole) {
  const size_t parts = node.output_count();
  Shape sizes = node.list("split", 1);
  if (!sizes.empty()) return sizes;
  if (node.opset() < 18)
    node.require(equal(whole % parts, 0), "the axis does not divide into {} equal parts", parts);
  require_count(node.integer("num_outputs", static_cast<int64_t>(parts)), parts, "by num_outputs, the split");
  const Expr each = ceil_div(whole, parts);
  sizes.assign(parts, each);
  sizes.back() = whole - (each * (parts - 1));
  return sizes;
}

void lower_split(NodeContext& node) {
  const Tensor& x = node.input(0);
  const size_t axis = resolve_axis(node.integer("axis"), x.rank());
  const Shape sizes = split_sizes(node, x.shape()[axis]);
  require_count(sizes.size(), node.output_count(), "split");
  std::vector<Range> ranges = whole_ranges(x);
  Expr start = 0;
  for (size_t output = 0; output < sizes.size(); ++output) {
    node.require(less_equal(0, sizes[output]), "the parts {} include a negative size", example_shape(sizes));
    ranges[axis] = {start, max(sizes[output], 0)};
    node.set_output(sliced(x, ranges), output);
    start = start + sizes[output];
  }
  node.require(equal(start, x.shape()[axis]), "the parts {} do not add up to the axis", example_shape(sizes));
}

Tensor concatenated(std::span<const Tensor> parts, size_t axis) {
  if (parts.size() == 1) return parts.front();
  if (parts.size() > ir::kMostOperands) {
    std::vector<Tensor> groups;
    for (size_t first = 0; first < parts.size(); first += ir::kMostOperands) {
      groups.push_back(
          concatenated(parts.subspan(first, std::min(ir::kMostOperands, parts.size() - first)), axis));
    }
    return concatenated(groups, axis);
  }
  Indices starts{0};
  for (const Tensor& piece : parts) starts.push_back(starts.back() + piece.shape()[axis]);
  return ir::map(replaced(parts.front().shape(), axis, starts.back()), [&](const Indices& at) {
    const auto load = [&](size_t piece) {
      return parts[piece](replaced(at, axis, at[axis] - starts[piece]));
    };
    Expr element = load(parts.size() - 1);
    for (size_t piece = parts.size() - 1; piece-- > 0;)
      element = select(less(at[axis], starts[piece + 1]), load(piece), element);
    return element;
  });
}

bool can_be_joined(NodeContext& node, const Tensor& a, const Tensor& b, size_t axis) {
  bool fits = a.rank() == b.rank();
  for (size_t other = 0; fits && other < a.rank(); ++other)
    fits = other == axis || node.decide(equal(a.shape()[other], b.shape()[other]));
  return fits;
}

void lower_concat(NodeContext& node) {
  std::vector<Tensor> inputs = node.inputs();
  const Tensor widest = *std::ranges::max_element(inputs, {}, &Tensor::rank);
  const size_t axis = resolve_axis(node.integer("axis"), widest.rank());
  // ONNX Runtime skips an empty input whatever its other sizes are, and exporters rely on that for an empty
  // KV cache. Testing which inputs are empty adds guards, so it is done only if the shapes disagree.
  const auto fits = [&](const Tensor& x) { return can_be_joined(node, widest, x, axis); };
  const auto adds_nothing = [&](const Tensor& x) {
    return node.decide(equal(x.rank() == widest.rank() ? x.shape()[axis] : x.size(), 0));
  };
  if (!std::ranges::all_of(inputs, fits) && !std::ranges::all_of(inputs, adds_nothing))
    std::erase_if(inputs, adds_nothing);
  const Tensor& first = inputs.front();
  require_rank(first, widest.rank());
  std::vector<Tensor> parts;
  for (const Tensor& piece : inputs) {
    require_rank(piece, first.rank(), first.rank());
    require_shape(node, piece, replaced(first.shape(), axis, piece.shape()[axis]), "an input");
    if (piece.shape()[axis].as_int() != 0) parts.push_back(piece);
  }
  node.set_output(parts.empty() ? first : concatenated(parts, axis));
}

/// Maps an index outside an axis of `size` elements to the element that Pad copies in the mode "edge", "wrap"
/// or "reflect".
Expr fold_index(std::string_view mode, const Expr& index, const Expr& size) {
  if (mode == "edge") return clamp(index, 0, size - 1);
  if (mode == "wrap") return index % size;
  return reflected(index, size, true);
}

struct Margins {
  Expr before = 0;
  Expr after = 0;
};

std::vector<Margins> margins_of(NodeContext& node) {
  const size_t rank = node.input(0).rank();
  const Indices pads = node.list("pads", 1);
  const std::vector<size_t> axes = chosen_axes(node, 3, rank);
  require_count(pads.size(), 2 * axes.size(), "pads");
  std::vector<Margins> margins(rank);
  for (size_t entry = 0; entry < axes.size(); ++entry)
    margins[axes[entry]] = {pads[entry], pads[axes.size() + entry]};
  return margins;
}

/// The input index that Pad reads for the output `index`, in the modes "edge", "wrap" and "reflect". A
/// negative pad first crops the input, and only the remaining elements are repeated, wrapped or mirrored.
Expr folded_source(NodeContext& node, std::string_view mode, const Expr& index, const Expr& size,
                   const Margins& margins) {
  if (proven(less_equal(margins.before, 0) && less_equal(margins.after, 0))) return index - margins.before;
  const Expr cut = max(-margins.before, 0);
  const Expr kept = size - cut - max(-margins.after, 0);
  node.require(less(0, kept) || equal(size + margins.before + margins.after, 0),
               "an empty axis can only be padded with a constant");
  return cut + fold_index(mode, index - max(margins.before, 0), kept);
}

void lower_pad(NodeContext& node) {
  const Tensor& x = node.input(0);
  const std::vector<Margins> margins = margins_of(node);
  Shape shape;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    const Expr size = x.shape()[axis] + margins[axis].before + margins[axis].after;
    node.require(less_equal(0, size), "its pads cut more than axis {} has", axis);
    shape.push_back(max(size, 0));
  }
  const std::string mode = node.string("mode", "constant");
  node.set_output(ir::map(shape, [&](const Indices& at) {
    Indices source;
    Expr inside = expr::boolean(true);
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      if (mode == "constant") {
        source.push_back(at[axis] - margins[axis].before);
        inside = inside && in_range(source.back(), x.shape()[axis]);
      } else {
        source.push_back(folded_source(node, mode, at[axis], x.shape()[axis], margins[axis]));
      }
    }
    return select(inside, x(source),
                  node.has_input(2) ? node.scalar(2) : expr::literal(x.type(), node.real("value")));
  }));
}

/// If the number of elements to crop or pad along an axis is odd, the extra element is cropped or padded at
/// the end of the axis.
void lower_center_crop_pad(NodeContext& node) {
  const Tensor& x = node.input(0);
  const Shape sizes = node.known_sizes(1);
  const std::vector<size_t> axes = chosen_axes(node, 2, x.rank());
  require_count(sizes.size(), axes.size(), "shape");
  Shape shape = x.shape();
  for (size_t entry = 0; entry < axes.size(); ++entry) shape[axes[entry]] = sizes[entry];
  node.set_output(ir::map(shape, [&](Indices at) {
    for (const size_t axis : axes) {
      const Expr excess = x.shape()[axis] - shape[axis];
      at[axis] = at[axis] + (max(excess, 0) / 2) - (max(-excess, 0) / 2);
    }
    return load_or_zero(x, at);
  }));
}

void lower_trilu(NodeContext& node) {
  const Tensor& x = node.input(0);
  require_rank(x, 2);
  const Expr diagonal = node.has_input(1) ? to_index(node.scalar(1)) : 0;
  node.set_output(ir::map(x.shape(), [&](const Indices& at) {
    // Compare as int32 values and not as indices, since the diagonal may be at the very limit of the 32-bit
    // range, where index arithmetic on it could overflow.
    const Expr offset = cast(int32, at.back() - at[at.size() - 2]);
    const Expr limit = cast(int32, diagonal);
    return select(node.flag("upper", true) ? less_equal(limit, offset) : less_equal(offset, limit), x(at), 0);
  }));
}

}  // namespace

void add_slicing(Registry& registry) {
  constexpr Parameter kData{"data", kAnyT};
  constexpr AttributeRule kAxis{"axis", Kind::integer};
  registry.add({"Slice", 1,
                unary_signature(kAllTypes, {{"starts", Kind::integers, "", required},
                                            {"ends", Kind::integers, "", required},
                                            {"axes", Kind::integers}}),
                lower_slice});
  registry.add({"Slice",
                10,
                {{kData,
                  {"starts", kIndexTypes},
                  {"ends", kIndexTypes},
                  {"axes", kIndexTypes, optional},
                  {"steps", kIndexTypes, optional}},
                 {kData}},
                lower_slice});
  constexpr Parameter kParts{"parts", kAnyT, variadic};
  registry.add({"Split", 2, {{kData}, {kParts}, {kAxis, {"split", Kind::integers}}}, lower_split});
  registry.add({"Split",
                13,
                {{kData, {"split", kInt64, optional}}, {kParts}, {kAxis, {"num_outputs", Kind::integer}}},
                lower_split});
  registry.add({"Concat", 4, {{kParts}, {kData}, {{"axis", Kind::integer, "", required}}}, lower_concat});
  constexpr AttributeRule kMode{"mode", Kind::string, "constant|reflect|edge|wrap"};
  registry.add(
      {"Pad", 2,
       unary_signature(kFloats, {kMode, {"pads", Kind::integers, "", required}, {"value", Kind::real}}),
       lower_pad});
  registry.add(
      {"Pad",
       11,
       {{kData, {"pads", kInt64}, {"constant_value", kAnyT, optional}, {"axes", kIndexTypes, optional}},
        {kData},
        {kMode}},
       lower_pad});
  registry.add({"CenterCropPad",
                18,
                {{kData, {"shape", kIndexTypes}}, {kData}, {{"axes", Kind::integers}}},
                lower_center_crop_pad});
  registry.add(
      {"Trilu", 14, {{kData, {"k", kInt64, optional}}, {kData}, {{"upper", Kind::integer}}}, lower_trilu});
}

}  // namespace pumice::onnx::ops
