// DequantizePacked, which decodes GGUF's blocks of quantised weights. ONNX's DequantizePacked.md gives the
// layouts. The formats IQ1, IQ2 and IQ3 are left out, since each needs a large codebook.
#include <algorithm>
#include <array>

#include "onnx/ops/common.hpp"

namespace pumice::onnx::ops {
namespace {

/// Reads the fields of one GGUF block. Offsets are in bytes from the start of the block, and unsigned integer
/// fields are returned as uint32.
class GgufBlock {
 public:
  GgufBlock(Tensor blocks, Expr number) : blocks_(std::move(blocks)), number_(std::move(number)) {}

  [[nodiscard]] Expr byte(const Expr& offset) const { return cast(uint32, blocks_({number_, offset})); }
  [[nodiscard]] Expr signed_byte(const Expr& offset) const { return cast(float32, cast(int8, byte(offset))); }
  [[nodiscard]] Expr float16_at(int offset) const {
    return cast(float32, bit_cast(float16, cast(uint16, pair(offset))));
  }
  [[nodiscard]] Expr float32_at(int offset) const {
    return bit_cast(float32, pair(offset) + shift_left(pair(offset + 2), 16));
  }

  /// Reads entry `index` of an array of `bits`-bit fields that starts at byte `offset`. The fields are
  /// interleaved in groups of `span` bytes: a group's first `span` fields are in the lowest bits of its
  /// bytes, the next `span` fields are in the bits above those, and so on.
  [[nodiscard]] Expr field(int offset, int bits, int span, const Expr& index) const {
    const int per_byte = 8 / bits;
    const Expr holder = byte(offset + (index / (span * per_byte) * span) + (index % span));
    return bit_and(shift_right(holder, cast(uint32, index / span % per_byte * bits)), (1 << bits) - 1);
  }

 private:
  [[nodiscard]] Expr pair(int offset) const { return byte(offset) + shift_left(byte(offset + 1), 8); }

  Tensor blocks_;
  Expr number_;
};

Expr as_float32(const Expr& integer) { return cast(float32, integer); }

Expr five_bit_value(const GgufBlock& b, int offset, const Expr& i) {
  return as_float32(b.field(offset + 4, 4, 16, i) + (b.field(offset, 1, 1, i) * 16));
}

/// Maps a 4-bit quantised value of the IQ4 formats to one of their 16 unevenly spaced levels.
Expr iq4_level(const Expr& value) {
  const Value levels(
      {16}, std::vector<float>{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
  return ir::constant(levels)({to_index(value)});
}

Expr fp4_level(const Expr& value) { return as_float32(bit_cast(float4e2m1, cast(uint4, value))); }

Expr q2_k(const GgufBlock& b, const Expr& i) {
  const Expr scales = b.byte(i / 16);
  return (b.float16_at(80) * as_float32(scales % 16) * as_float32(b.field(16, 2, 32, i))) -
         (b.float16_at(82) * as_float32(scales / 16));
}

Expr q3_k(const GgufBlock& b, const Expr& i) {
  const Expr scale = b.field(96, 4, 8, i / 16) + (b.field(104, 2, 4, i / 16) * 16);
  const Expr value = b.field(32, 2, 32, i) + (b.field(0, 1, 32, i) * 4);
  return b.float16_at(108) * (as_float32(scale) - 32) * (as_float32(value) - 4);
}

/// Dequantises `value`, which is element `i` of a Q4_K or Q5_K block. Each group of 32 elements has a 6-bit
/// scale and a 6-bit minimum. For groups 0 to 3, each of these numbers is the low 6 bits of a byte. For
/// groups 4 to 7, the low 4 bits are a nibble in bytes 12 to 15, and the high 2 bits are the spare top bits
/// of the bytes of groups 0 to 3.
Expr with_k_scales(const GgufBlock& b, const Expr& i, const Expr& value) {
  const Expr group = i / 32;
  const auto six_bits = [&](int which) {
    const Expr own = b.byte(4 + (4 * which) + (group % 4));
    return as_float32(
        select(less(group, 4), own % 64, b.field(12, 4, 4, (4 * which) + (group % 4)) + (own / 64 * 16)));
  };
  return (b.float16_at(0) * six_bits(0) * as_float32(value)) - (b.float16_at(2) * six_bits(1));
}

Expr q6_k(const GgufBlock& b, const Expr& i) {
  const Expr value = b.field(0, 4, 64, i) + (b.field(128, 2, 32, i) * 16);
  return b.float16_at(208) * b.signed_byte(192 + (i / 16)) * (as_float32(value) - 32);
}

Expr iq4_xs(const GgufBlock& b, const Expr& i) {
  const Expr scale = b.field(4, 4, 1, i / 32) + (b.field(2, 2, 1, i / 32) * 16);
  return b.float16_at(0) * (as_float32(scale) - 32) * iq4_level(b.field(8, 4, 16, i));
}

/// Decodes element `i` of a TQ1_0 block of ternary values. Each byte, read as the fraction byte / 256, holds
/// several values as its digits in base 3. The bytes form runs of 32, 16 and 4. Within a run, the elements
/// are ordered with the first digits of all its bytes, then all the second digits, and so on.
Expr tq1_0(const GgufBlock& b, const Expr& i) {
  const auto by_run = [&](const Expr& first, const Expr& second, const Expr& third) {
    return select(less(i, 160), first, select(less(i, 240), second, third));
  };
  const Expr fraction = b.byte(by_run(i % 32, 32 + (i % 16), 48 + (i % 4)));
  const Expr digit = by_run(i / 32, (i / 16) - 10, (i / 4) - 60);
  return b.float16_at(52) *
         (as_float32(fraction * pow(expr::literal(uint32, 3), cast(uint32, digit)) % 256 * 3 / 256) - 1);
}

/// Decodes element `i` of an MXFP4 block. The scale is 2^(e - 127), where e is the block's first byte, and e
/// = 255 does not mean NaN. 2^128 would overflow float32, so half the scale is built from bits, and the
/// element is doubled instead.
Expr mxfp4(const GgufBlock& b, const Expr& i) {
  const Expr exponent = b.byte(0);
  const Expr bits = select(less(exponent, 2), shift_left(exponent + 1, 21), shift_left(exponent - 1, 23));
  return bit_cast(float32, bits) * (fp4_level(b.field(1, 4, 16, i)) * 2);
}

/// Decodes element `i` of an NVFP4 block. Each group of 16 elements has an unsigned E4M3 float as its scale,
/// and a scale that is NaN counts as 0.
Expr nvfp4(const GgufBlock& b, const Expr& i) {
  const Expr value = b.byte(i / 16);
  const Expr size = value % 128;
  const Expr scale =
      select(less(size, 8), as_float32(size) * 0x1p-9, bit_cast(float32, shift_left(size + (120 * 8), 20)));
  return select(equal(value, 127), 0, scale) * fp4_level(b.field(4, 4, 8, i));
}

struct GgufFormat {
  std::string_view name;
  int elements;
  int bytes;
  /// Decodes element `i` of a block to float32.
  Expr (*decode)(const GgufBlock& b, const Expr& i);
};

constexpr std::array<GgufFormat, 20> kGgufFormats{{
    {"gguf:q1_0", 128, 18,
     [](auto& b, auto& i) { return b.float16_at(0) * ((as_float32(b.field(2, 1, 1, i)) * 2) - 1); }},
    {"gguf:q2_0", 64, 18,
     [](auto& b, auto& i) { return b.float16_at(0) * (as_float32(b.field(2, 2, 1, i)) - 1); }},
    {"gguf:q4_0", 32, 18,
     [](auto& b, auto& i) { return b.float16_at(0) * (as_float32(b.field(2, 4, 16, i)) - 8); }},
    {"gguf:q4_1", 32, 20,
     [](auto& b, auto& i) { return (b.float16_at(0) * as_float32(b.field(4, 4, 16, i))) + b.float16_at(2); }},
    {"gguf:q5_0", 32, 22, [](auto& b, auto& i) { return b.float16_at(0) * (five_bit_value(b, 2, i) - 16); }},
    {"gguf:q5_1", 32, 24,
     [](auto& b, auto& i) { return (b.float16_at(0) * five_bit_value(b, 4, i)) + b.float16_at(2); }},
    {"gguf:q8_0", 32, 34, [](auto& b, auto& i) { return b.float16_at(0) * b.signed_byte(2 + i); }},
    {"gguf:q8_1", 32, 36, [](auto& b, auto& i) { return b.float16_at(0) * b.signed_byte(4 + i); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [](auto& b, auto& i) { return with_k_scales(b, i, b.field(16, 4, 32, i)); }},
    {"gguf:q5_k", 256, 176,
     [](auto& b, auto& i) {
       return with_k_scales(b, i, b.field(48, 4, 32, i) + (b.field(16, 1, 32, i) * 16));
     }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](auto& b, auto& i) { return b.float32_at(0) * b.signed_byte(4 + i); }},
    {"gguf:iq4_nl", 32, 18,
     [](auto& b, auto& i) { return b.float16_at(0) * iq4_level(b.field(2, 4, 16, i)); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66,
     [](auto& b, auto& i) { return b.float16_at(64) * (as_float32(b.field(0, 2, 32, i)) - 1); }},
    {"gguf:mxfp4", 32, 17, mxfp4},
    {"gguf:nvfp4", 64, 36, nvfp4},
}};

KnownType decoded_type(const Node& node) { return type_attribute(node, "output_dtype").value_or(float32); }

void lower_dequantize_packed(NodeContext& node) {
  const GgufFormat& format = *std::ranges::find(kGgufFormats, node.string("format", ""), &GgufFormat::name);
  const std::vector<int64_t> shape = node.integers("shape");
  const int64_t count = element_count(shape) / format.elements;
  if (shape.empty() || shape.back() % format.elements != 0)
    fail<ModelError>("the last size of its shape {} must be a multiple of {}", shape, format.elements);
  require_shape(node, node.input(0), {count * format.bytes}, "the input");
  const Tensor blocks = ir::reshape(node.input(0), {count, format.bytes});
  const Tensor decoded = ir::map({count, format.elements}, [&](const Indices& at) {
    return rounding_cast(decoded_type(node.node()).value(), format.decode({blocks, at[0]}, at[1]));
  });
  node.set_output(ir::reshape(decoded, {shape.begin(), shape.end()}));
}

}  // namespace

void add_gguf(Registry& registry) {
  // The list of format names is deliberately never destroyed, since the signature holds only a view of it.
  static const auto* const names = [] {
    std::vector<std::string_view> all;
    for (const GgufFormat& format : kGgufFormats) all.push_back(format.name);
    return new std::string(join(all, "|"));
  }();
  registry.add({"DequantizePacked",
                29,
                {{{"x", {uint8}}},
                 {{"y", kFloats}},
                 {{"format", Kind::string, *names, required},
                  {"output_dtype", Kind::element_type, "1|10|11|16"},
                  {"shape", Kind::integers, "", required}},
                 decoded_type},
                lower_dequantize_packed});
}

}  // namespace pumice::onnx::ops
