// The kernels of a decoder's step, and those on quantised tensors.
#include <algorithm>

#include "plan/print.hpp"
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

TEST_P(Kernels, OneRowTimesAMatrix) {
  const Tensor narrow = relu(matmul(input({1, 300}), weight({300, 70})));
  expect_agreement({matmul(narrow, weight({70, 9})), matmul(narrow, input({70, n_}))}, {{0, 1}, {0, 133}});
}

Tensor rms_norm(const Tensor& x) {
  const Tensor squares = ir::map(x.shape(), [&](const Indices& at) { return x(at) * x(at); });
  const Tensor total = reduce_along(ir::Reducer::sum, squares, 1);
  return ir::map(x.shape(), [&](const Indices& at) {
    return x(at) / expr::apply(expr::Op::sqrt, {total({at[0], 0}) + 1});
  });
}

Tensor packed_weight(int64_t depth, int64_t columns) {
  const Tensor packed = codes(uint4, {columns, depth});
  const Tensor scales = weight({columns, depth / 32});
  return ir::map({depth, columns}, [&](const Indices& at) {
    return (expr::cast(float32, packed({at[1], at[0]})) - 8) * scales({at[1], at[0] / 32});
  });
}

TEST_P(Kernels, TheNormOfOneRowIsAPrologueOfItsMatmuls) {
  for (const int width : {30, 64, 1100}) {
    const Tensor normed = rms_norm(input({1, width}));
    expect_agreement({matmul(normed, weight({width, 70})), matmul(normed, weight({width, 200}, 2))});
    EXPECT_EQ(dispatches_, 2);
  }
  expect_agreement({matmul(softmax(input({1, 96}), 1), packed_weight(96, 300))});
  EXPECT_EQ(dispatches_, 1);
}

TEST_P(Kernels, TheNormsOfAFewRowsAreAPrologueToo) {
  for (const int rows : {2, 3}) {
    const Tensor normed = rms_norm(input({rows, 256}));
    expect_agreement({matmul(normed, weight({256, 70})), matmul(normed, packed_weight(256, 40))});
    EXPECT_EQ(dispatches_, 2);
  }
}

TEST_P(Kernels, APrologueSuitsEveryTile) {
  expect_agreement_with_every_tile(matmul(rms_norm(input({1, 200})), weight({200, 90})));
}

TEST_P(Kernels, SlowlyAPrologueSuitsEveryTileOfGpus) {
  use_the_tiles_of_gpus();
  expect_agreement_with_every_tile(matmul(rms_norm(input({1, 200})), weight({200, 90})));
}

TEST_P(Kernels, APrologueAvoidsWorkgroupsThatAreNoPowerOfTwo) {
  if (!GetParam().has_layout) GTEST_SKIP() << "only a unit with a lane layout has a tile beside a prologue";
  prefer("float16 mma", "matmul 1x3x1 1x1x2 2\nmatmul 1x2x1 1x1x2 2");
  expect_agreement_with_every_tile(matmul(rms_norm(input({1, 200})), weight({200, 90})));
}

TEST_P(Kernels, OnlyItsMatmulCanReadAPrologue) {
  const Tensor normed = rms_norm(input({1, 64}));
  const Tensor product = matmul(normed, weight({64, 64}));
  expect_agreement({product, normed});
  EXPECT_EQ(dispatches_, 2);
  expect_agreement({add(product, normed)});
  EXPECT_EQ(dispatches_, 1);

  const Tensor places = input({64});
  const Tensor picked = ir::map({1, 64}, [&](const Indices& at) {
    return product(at) + normed({0, expr::cast(expr::kIndex, (places({at[1]}) * 31) + 32)});
  });
  expect_agreement({picked});
}

TEST_P(Kernels, GatedMatmulsOfOneRowShareABarrierGroup) {
  const Tensor normed = rms_norm(input({1, 64}));
  const Tensor gate = relu(matmul(normed, weight({64, 100})));
  const Tensor up = matmul(normed, weight({64, 100}, 2));
  const Tensor inner = ir::map(up.shape(), [&](const Indices& at) { return gate(at) * up(at); });
  const Tensor down = matmul(inner, weight({100, 64}, 3));
  expect_agreement({down});
  EXPECT_EQ(dispatches_, 3);
  EXPECT_EQ(std::get<plan::Sequence>(load({down})->program.root).steps.size(), 2U);
}

TEST_P(Kernels, AClusterTakesSeveralColumnsOfPackedWeights) {
  if (GetParam().has_layout) GTEST_SKIP() << "such a unit takes a tile even for one row";
  facts_.cores.count = 1;
  for (const auto& [depth, columns] : {std::pair(256, 70), std::pair(1056, 40)}) {
    const Tensor product = relu(matmul(input({1, depth}), packed_weight(depth, columns)));
    expect_agreement({product});
    EXPECT_NE(plan::describe_shaders(load({product})->program).find("4 points each"), std::string::npos);
  }
}

TEST_P(Kernels, PackedWeightsServeAnyCountOfRows) {
  const Tensor weights = packed_weight(96, 50);
  const Tensor wide = matmul(input({m_, 96}), weights);
  expect_agreement({wide, matmul(input({1, 96}), weights)}, {{1}, {37}});
  EXPECT_EQ(dispatches_, 2);
  const auto loaded = load({wide});
  for (const runtime::Weight& stored : loaded->weights) EXPECT_LE(stored ? stored->size() : 0, 50 * 96 / 2);
}

TEST_P(Kernels, ConvolutionsOfInt8WithEveryTile) {
  const auto quantised = [](const Tensor& x, ElementType type, double scale, int zero) {
    return ir::map(x.shape(), [&](const Indices& at) {
      const Expr steps = expr::apply(expr::Op::divide_exactly, {x(at), expr::literal(float32, scale)});
      return expr::cast(type, expr::apply(expr::Op::round, {steps}) + zero);
    });
  };
  // No whole number over an odd scale is a tie.
  const Tensor image = quantised(input({2, 3, 7, 9}), uint8, 1.0 / 127, 120);
  const Tensor first =
      quantised(conv(real(image, 120, 1), real(codes(int8, {48, 3, 3, 3}), 0, 1)), int8, 511, -5);
  const Tensor second =
      quantised(conv(real(first, -5, 1), real(codes(int8, {40, 48, 3, 3}), 0, 1)), uint8, 1023, 99);
  if (GetParam().has_layout) {
    expect_agreement_with_every_tile(second);
  } else {
    expect_agreement({second});
  }
  EXPECT_EQ(has_shader_with(*load({second}), ", 5.11000000e+02)"), !GetParam().narrows) << "a true division";
  if (!GetParam().has_layout) return;
  const auto stem = load({real(first, -5, 1)});
  EXPECT_EQ(has_shader_with(*stem, ", 5.11000000e+02)"), !GetParam().narrows) << "also into floats";
  EXPECT_FALSE(has_shader_with(*stem, "= bitfieldExtract(int(t")) << "three channels are loaded as a word";
}

TEST_P(Kernels, MatmulsOfInt8AreExactOnEveryUnit) {
  const Tensor x = input({m_, 90});
  const Tensor bytes =
      ir::map(x.shape(), [&](const Indices& at) { return expr::cast(uint8, (x(at) * 128) + 128); });
  const auto exactly = [](const Tensor& product) {
    return ir::map(product.shape(), [&](const Indices& at) { return expr::cast(int32, product(at) * 8); });
  };
  const std::vector outputs{exactly(matmul(real(bytes, 3, 0.5), real(codes(int8, {90, 70}), 0, 0.25))),
                            exactly(matmul(real(bytes, 128, 1), real(codes(uint8, {90, 13}), 200, 0.5)))};
  expect_agreement(outputs, {{1}, {45}});
  EXPECT_EQ(has_shader_with(*load(outputs), "#define FRAGMENT_K 64"), GetParam().has_layout);

  std::vector<target::MatrixUnit>& units = facts_.matrix_units;
  std::erase_if(units, [](const target::MatrixUnit& unit) { return unit.name == "int8 mma"; });
  expect_agreement(outputs, {{1}, {45}});

  // Without int8 matrices, those of float16 are the fastest unit that holds the operands exactly.
  const auto is_cooperative = [](const target::MatrixUnit& unit) {
    return unit.kind != target::UnitKind::per_invocation;
  };
  if (std::erase_if(units, [](const auto& unit) { return unit.name == "int8 cooperative matrices"; }) > 0)
    expect_agreement(outputs, {{1}, {45}});
  EXPECT_EQ(has_shader_with(*load(outputs), "#define Operand float16_t"),
            std::ranges::any_of(units, is_cooperative));

  std::erase_if(units, is_cooperative);
  for (size_t trial = 0; trial < 2; ++trial) {
    use_trial(trial);
    expect_agreement(outputs, {{1}, {45}});
  }
  EXPECT_EQ(has_shader_with(*load(outputs), "signed_dot"),
            std::ranges::count(units, unit_named("int8 dot products")) > 0);
}

TEST_P(Kernels, SplitKOfQuantisedOperands) {
  facts_.cores.count = 24;
  const Tensor x = input({m_, 1056});
  const Tensor bytes =
      ir::map(x.shape(), [&](const Indices& at) { return expr::cast(uint8, (x(at) * 128) + 128); });
  for (const Tensor& product : {matmul(x, packed_weight(1056, 40)),
                                matmul(real(bytes, 3, 0.5), real(codes(int8, {1056, 20}), 0, 0.25))}) {
    use_trial(count_trials({product}) - 1);
    expect_agreement({product}, {{2}, {21}});
    EXPECT_NE(plan::describe_shaders(load({product})->program).find(" splits"), std::string::npos);
  }
}

TEST_P(Kernels, SlowlyEveryInt8TileOfGpus) {
  use_the_tiles_of_gpus();
  if (!GetParam().has_layout)
    std::erase_if(facts_.matrix_units,
                  [](const auto& unit) { return unit.kind != target::UnitKind::per_invocation; });
  const Tensor x = input({70, 300});
  const Tensor bytes =
      ir::map(x.shape(), [&](const Indices& at) { return expr::cast(uint8, (x(at) * 128) + 128); });
  expect_agreement_with_every_tile(matmul(real(bytes, 3, 0.5), real(codes(int8, {300, 72}), 0, 0.25)));
}

}  // namespace
}  // namespace pumice::testing
