// The kernels of a decoder's step, and those on quantised tensors.
#include <algorithm>

#include "runtime/kernels.hpp"

namespace pumice::testing {
namespace {

using enum ElementType;

/// Elements of a narrow type, with any bits.
Tensor codes(ElementType type, const std::vector<int64_t>& shape) {
  std::vector<std::byte> bytes(byte_count(type, element_count(shape)));
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>((i * i * 31 / 7) + (i / 5));
  return ir::constant(adopt_bytes(type, shape, std::move(bytes)));
}

Tensor real(const Tensor& codes, int zero, double scale) {
  return ir::map(codes.shape(),
                 [&](const Indices& at) { return (expr::cast(float32, codes(at)) - zero) * scale; });
}

bool has_shader_with(const runtime::LoadedProgram& loaded, std::string_view code) {
  return std::ranges::any_of(loaded.program.shaders, [&](const plan::ShaderSource& shader) {
    return shader.glsl.find(code) != std::string::npos;
  });
}

TEST_P(Kernels, OneRowTimesAMatrix) {
  const Tensor narrow = relu(matmul(input({1, 300}), weight({300, 70})));
  expect_agreement({matmul(narrow, weight({70, 9})), matmul(narrow, input({70, n_}))}, {{0, 1}, {0, 133}});
}

TEST_P(Kernels, PackedWeightsServeAnyCountOfRows) {
  const Tensor packed = codes(uint4, {50, 96});
  const Tensor scales = weight({50, 3});
  const Tensor weights = ir::map({96, 50}, [&](const Indices& at) {
    return (expr::cast(float32, packed({at[1], at[0]})) - 8) * scales({at[1], at[0] / 32});
  });
  const Tensor wide = matmul(input({m_, 96}), weights);
  expect_agreement({wide, matmul(input({1, 96}), weights)}, {{1}, {37}});
  EXPECT_EQ(dispatches_, 2);
  const auto loaded = load({wide});
  for (const runtime::Weight& stored : loaded->weights) EXPECT_LE(stored ? stored->size() : 0, 50 * 96 / 2);
}

TEST_P(Kernels, ProductsOfBytesAreExactInEveryForm) {
  const Tensor x = input({m_, 90});
  const Tensor bytes =
      ir::map(x.shape(), [&](const Indices& at) { return expr::cast(uint8, (x(at) * 128) + 128); });
  const auto exactly = [](const Tensor& product) {
    return ir::map(product.shape(), [&](const Indices& at) { return expr::cast(int32, product(at) * 8); });
  };
  const std::vector outputs{exactly(matmul(real(bytes, 3, 0.5), real(codes(int8, {90, 70}), 0, 0.25))),
                            exactly(matmul(real(bytes, 128, 1), real(codes(uint8, {90, 13}), 200, 0.5)))};
  expect_agreement(outputs, {{1}, {45}});
  EXPECT_EQ(has_shader_with(*load(outputs), "GL_KHR_cooperative_matrix"),
            target_.fragment && target_.quads != codegen::Quads::emulated);

  target_.fragment.reset();
  target_.quads = codegen::Quads::none;
  for (size_t trial = 0; trial < 2; ++trial) {
    tuning_ = std::make_shared<codegen::Tuning>(codegen::Tuning{.trial = trial});
    expect_agreement(outputs, {{1}, {45}});
  }
  EXPECT_EQ(has_shader_with(*load(outputs), "GL_EXT_integer_dot_product"), target_.has_integer_dot_product);
}

}  // namespace
}  // namespace pumice::testing
