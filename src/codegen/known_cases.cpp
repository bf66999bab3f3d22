#include "codegen/known_cases.hpp"

#include <bit>
#include <cmath>
#include <numeric>

#include "codegen/tiled.hpp"
#include "codegen_shaders.inc"
#include "support/element_type.hpp"
#include "support/float_format.hpp"

namespace pumice::codegen {
namespace {

using target::MatrixUnit;

std::string shader_of(int workgroup_size, const target::Features& features, bool uses_float16,
                      const std::string& code) {
  return text(R"(#version 450
#extension GL_EXT_control_flow_attributes : require
{}layout(local_size_x = {}) in;
layout(binding = 0) writeonly buffer Results {{ uint results[]; }};
layout(binding = 1) readonly buffer Operands {{ uvec4 operands[]; }};
{}{}
{})",
              float_directives(features, uses_float16), workgroup_size, glsl::prelude,
              uses_float16 ? glsl::prelude_half : "", code);
}

/// Appends a matrix, row by row. Its size must be a whole number of words.
void append(std::vector<uint32_t>& words, ElementType type, int rows, int columns,
            const std::function<double(int, int)>& element) {
  const int bits = bit_size(type);
  for (int i = 0; i < rows * columns; ++i) {
    const double value = element(i / columns, i % columns);
    const uint64_t encoded = is_float(type) ? encode_float(type, value) : static_cast<int64_t>(value);
    if (i * bits % 32 == 0) words.push_back(0);
    words.back() |= static_cast<uint32_t>(encoded & ((uint64_t{1} << bits) - 1)) << (i * bits % 32);
  }
}

/// The matmul that the units without a lane layout compute. Its operands are irregular integers of both
/// signs.
class KnownMatmul {
 public:
  explicit KnownMatmul(const MatrixUnit& unit) : unit_(unit) {}

  /// Every third row of float operands is subnormal in float16. Another third has products beyond the range
  /// of float16, unless the unit has partial sums.
  [[nodiscard]] double a(int m, int k) const {
    const std::array exponents{0, -24, unit_.has_partial_sums ? 0 : 12};
    return std::ldexp(integer((m * 32) + k, 37), is_float(unit_.format.operand) ? exponents.at(m % 3) : 0);
  }
  [[nodiscard]] double b(int n, int k) const { return integer((n * 32) + k, 59); }
  [[nodiscard]] double c(int m, int n) const {
    double sum = 0;
    for (int k = 0; k < unit_.shape.k; ++k) sum += a(m, k) * b(n, k);
    return sum;
  }

  void append_operands(std::vector<uint32_t>& words, int m, int n) const {
    append(words, unit_.format.operand, m, unit_.shape.k, std::bind_front(&KnownMatmul::a, this));
    append(words, unit_.format.operand, n, unit_.shape.k, std::bind_front(&KnownMatmul::b, this));
  }

 private:
  [[nodiscard]] int integer(int position, int stride) const {
    const int scattered = position * stride % 257;
    return is_float(unit_.format.operand) ? (scattered % 17) - 8 : (scattered % 256) - 128;
  }

  const MatrixUnit& unit_;
};

void add_cooperative_data(const MatrixUnit& unit, KnownCase& known) {
  const KnownMatmul matmul(unit);
  const auto [m, n, k] = unit.shape;
  const auto [operand, accumulator, helpers] = unit.format;
  matmul.append_operands(known.operands, m, n);
  if (!is_float(operand))
    return append(known.expected, accumulator, m, n, std::bind_front(&KnownMatmul::c, matmul));
  const auto scale = [](int row, int column) { return 1 + ((row + (2 * column)) % 3); };
  append(known.operands, operand, k, m, [&](int depth, int row) { return matmul.a(row, depth); });
  append(known.operands, operand, k, n, [&](int depth, int column) { return matmul.b(column, depth); });
  append(known.operands, accumulator, m, n, scale);
  append(known.expected, accumulator, m, n,
         [&](int row, int column) { return 2 * matmul.c(row, column) * scale(row, column); });
}

}  // namespace

KnownCase known_case_of(const MatrixUnit& unit, const target::Features& features) {
  constexpr int kSide = 8;
  KnownCase known{.name = std::string(unit.name),
                  .subgroup_size = unit.needs_full_subgroups ? unit.worker_size : 0};
  std::string code = unit_definitions(unit);
  int invocations = unit.worker_size;
  switch (unit.kind) {
    case target::UnitKind::per_invocation:
      code.append(definition("SIDE", kSide)).append(glsl::check_per_invocation);
      invocations = kSide * kSide;
      KnownMatmul(unit).append_operands(known.operands, kSide, kSide);
      append(known.expected, unit.format.accumulator, kSide, kSide,
             std::bind_front(&KnownMatmul::c, KnownMatmul(unit)));
      break;
    case target::UnitKind::cooperative:
      code.append(definition("IS_FLOAT", is_float(unit.format.operand) ? 1 : 0))
          .append(glsl::check_cooperative);
      add_cooperative_data(unit, known);
      break;
    case target::UnitKind::known_layout:
      code.append(glsl::check_layout);
      known.operands.resize(4);
      known.expected.assign(unit.worker_size, 1);
      break;
  }
  known.glsl = shader_of(invocations, features, unit.format.operand == ElementType::float16, code);
  return known;
}

KnownCase known_case_of_shuffles(int subgroup_size) {
  // Two subgroups show that each keeps to itself, where every device has room for two.
  const int invocations = std::clamp(2 * subgroup_size, 4, std::max(subgroup_size, 128));
  KnownCase known{std::string(kShuffles),
                  shader_of(invocations, {}, false,
                            definition("SUBGROUP_SIZE", subgroup_size).append(glsl::check_shuffles)),
                  subgroup_size};
  for (int i = 0; i < invocations; ++i) known.operands.push_back((i * i * i) + 1);
  for (int i = 0; i < invocations; ++i) {
    const auto first = known.operands.begin() + (i - (i % subgroup_size));
    known.expected.push_back(std::accumulate(first, first + subgroup_size, 0U));
  }
  return known;
}

KnownCase known_case_of_conversions(const target::Features& features) {
  // Ties in both directions, values between two neighbours, subnormals, and the edge of the range.
  constexpr std::array kValues{2049.0F, 2051.0F, -2049.5F, 0.1F,     3e-8F,    2.9e-8F,
                               1e-5F,   -6e-5F,  65504.0F, 65519.0F, 65520.0F, -1e9F};
  KnownCase known{std::string(kConversions),
                  shader_of(kValues.size(), features, true, std::string(glsl::check_conversions))};
  for (const float value : kValues) {
    const double rounded = decode_float(ElementType::float16, encode_float(ElementType::float16, value));
    known.operands.push_back(std::bit_cast<uint32_t>(value));
    known.expected.push_back(std::bit_cast<uint32_t>(static_cast<float>(rounded)));
  }
  return known;
}

}  // namespace pumice::codegen
