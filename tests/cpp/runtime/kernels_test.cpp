// Matmuls, loops and scatters.
#include "runtime/kernels.hpp"

namespace pumice::testing {
namespace {

TEST_P(Kernels, MatmulsOfAnySizeWithOperandsEitherWayRound) {
  const Tensor a = input({m_, k_});
  const Tensor b = input({k_, n_});
  expect_agreement({matmul(a, b), matmul(transposed(input({k_, m_})), transposed(input({n_, k_})))},
                   {{1, 1, 1}, {7, 9, 2}, {33, 31, 129}, {8, 64, 32}, {5, 6, 0}, {0, 6, 3}});
}

TEST_P(Kernels, AnOperandThatManyRowsShareIsPackedInEachRun) {
  const Expr rows = expr::symbol(0, 2048);
  const Expr columns = expr::symbol(1, 1024);
  const Expr depth = expr::symbol(2, 1024);
  const Tensor product = matmul(input({rows, depth}), input({depth, columns}));
  expect_agreement({relu(product)}, {{5, 6, 0}, {0, 6, 3}, {1, 1, 1}, {33, 70, 129}});
  // Split float32 first finds the scale of each column.
  const bool splits = has_shader_with(*load(graph_.outputs), "SPLITS_FLOAT32 1");
  EXPECT_EQ(dispatches_, splits ? 4 : GetParam().has_layout ? 2 : 1);
}

TEST_P(Kernels, WhatAnEarlierRunLeftBesideAPackedOperandIsNoOverflow) {
  const Expr depth = expr::symbol(2, 1024);
  const Tensor a = input({expr::symbol(0, 2048), depth});
  const Tensor b = input({depth, expr::symbol(1, 1024)});
  const auto loaded = load({matmul(a, b)});
  const std::vector huge(2, Value({16, 16}, std::vector(256, 1e30F)));
  std::ignore = runner_->start({.loaded = loaded, .symbol_values = {16, 16, 16}}, pointers_to(huge)).finish();
  expect_agreement_on(loaded, {random_value({1, 3}, 0), random_value({3, 6}, 1)}, {1, 6, 3});
}

TEST_P(Kernels, MatmulsWithPackedWeightsOnEitherSide) {
  const Tensor hidden = relu(add(matmul(input({m_, 37}), weight({37, 21})), weight({21})));
  expect_agreement({matmul(weight({13, 21}), transposed(hidden))}, {{1}, {50}});
}

TEST_P(Kernels, TilesThatSplitKOrHaveTwoStages) {
  const Tensor product = matmul(input({37, 150}), weight({150, 41}));
  for (const schedule::Tile& tile : {schedule::Tile{{1, 2, 3}, {2, 1, 1}, 2},
                                     schedule::Tile{{3, 1, 1}, {1, 2, 2}, GetParam().has_layout ? 0 : 1}}) {
    use_only_matmul_tile(tile);
    expect_agreement({product});
  }
}

TEST_P(Kernels, EpiloguesLoadEarlyIfTheTileLeavesRegisters) {
  const Tensor product = add(matmul(input({m_, 150}), weight({150, 41})), weight({41}));
  const Tensor with_residual = add(product, input({m_, 41}));
  for (const schedule::Tile& tile :
       {schedule::Tile{{1, 2, 1}, {3, 1, 1}, 2}, schedule::Tile{{1, 1, 3}, {2, 1, 1}, 2}}) {
    use_only_matmul_tile(tile);
    facts_.cores.registers_per_invocation = 1024;
    expect_agreement({relu(product)}, {{53}});
    EXPECT_TRUE(has_shader_with(*load({relu(product)}), "EPILOGUE_WORDS 4\n#define EPILOGUE_ROW_WORDS 0"));
    expect_agreement({with_residual}, {{53}, {1}});
    EXPECT_FALSE(has_shader_with(*load({with_residual}), "EPILOGUE_ROW_WORDS 0"));
  }
}

TEST_P(Kernels, TallTilesStoreAllTheirRows) {
  const Tensor product = relu(add(matmul(input({m_, 40}), weight({40, 41})), weight({41})));
  for (const int fragments : {4, 5}) {
    use_only_matmul_tile({{1, 1, 1}, {fragments, 1, 1}, 2});
    expect_agreement({product}, {{97}});
  }
}

TEST_P(Kernels, AnEpilogueLooksUpItsSumsInATable) {
  const Tensor signs = ir::map({9, 40}, [&, x = input({9, 40})](const Indices& at) {
    return expr::select(expr::less(x(at), 0), expr::literal(ElementType::float32, -1), 1);
  });
  std::vector ones(800, 1.0F);
  for (size_t i = 0; i < ones.size(); i += 7) ones[i] = -1;
  const Tensor sums = matmul(signs, ir::constant(Value({40, 20}, ones)));
  const Tensor table = weight({81});
  expect_agreement({ir::map(sums.shape(), [&](const Indices& at) {
    return table({expr::cast(expr::kIndex, sums(at) + 40)}) + expr::cast(ElementType::float32, at[1]);
  })});
}

Tensor two_convolutions(const Tensor& x) {
  return conv(relu(conv(x, weight({72, 24, 3, 3}))), weight({133, 72, 3, 3}));
}

TEST_P(Kernels, EveryTileInTheDevicesTable) {
  expect_agreement_with_every_tile(two_convolutions(input({1, 24, 13, 11})));
}

TEST_P(Kernels, SlowlyEveryTileOfGpus) {
  use_the_tiles_of_gpus();
  expect_agreement_with_every_tile(two_convolutions(input({1, 24, 13, 11})));
}

TEST_P(Kernels, SplitKWithEveryKindOfOperand) {
  facts_.cores.count = 24;
  const auto expect_split = [&](const Tensor& output, const std::vector<Symbols>& sizes, int dispatches) {
    use_trial(count_trials({output}) - 1);
    expect_agreement({output}, sizes);
    EXPECT_EQ(dispatches_, dispatches);
  };
  // No K here is a multiple of the splits' length, so the last split runs past the end.
  expect_split(relu(add(matmul(input({m_, 1001}), weight({1001, 21})), weight({21}))), {{1}, {9}, {70}}, 2);
  graph_.inputs.clear();
  expect_split(matmul(transposed(input({1100, m_})), input({1100, 12})), {{3}, {40}}, 2);
  graph_.inputs.clear();
  expect_split(conv(input({1, 130, 5, 4}), weight({10, 130, 3, 3})), {{}}, 3);
  graph_.inputs.clear();
  const Tensor a = input({2, 9, 900});
  const Tensor b = weight({2, 900, 8});
  expect_split(ir::contract({2, 9, 8}, {900},
                            [&](const Indices& at, const Indices& k) {
                              return ir::Factors{a({at[0], at[1], k[0]}), b({at[0], k[0], at[2]})};
                            }),
               {{}}, 2);
}

TEST_P(Kernels, ANewNumberFormatAndMatrixUnitNeedOnlyTheirRowsAndHelpers) {
  facts_.matrix_units.insert(facts_.matrix_units.begin(), kBfloat16Unit);
  prefer(kBfloat16Unit.name, "matmul 2x2x2 4x4x1 1");
  // Small integers, so that rounding the operands to bfloat16 changes nothing.
  const auto whole = [](const Tensor& x) {
    return ir::map(x.shape(), [&](const Indices& at) {
      return cast(ElementType::bfloat16, expr::apply(expr::Op::floor, {x(at) * 2}));
    });
  };
  const Tensor product = matmul(whole(input({m_, 37})), whole(weight({37, 21})));
  expect_agreement({product}, {{1}, {19}});
  EXPECT_TRUE(has_shader_with(*load({product}), "operands_in"));
}

// NVIDIA's driver does not check these shaders' bounds, and a load runs even where a select drops its value.
TEST_P(Kernels, ClampALoadFromRepeatsOfWhatMayBeEmpty) {
  const Tensor x = input({m_, 512});
  const auto repeated = [&](const Indices& at) { return x({at[0] % m_, at[1]}); };
  const Tensor padded = ir::map({(m_ * 2) + 1, 512}, [&](const Indices& at) {
    return expr::select(expr::less(at[0], m_ * 2), repeated(at), 0);
  });
  EXPECT_TRUE(has_shader_with(*load({padded}), "x4[min(uint("));
  EXPECT_FALSE(has_shader_with(*load({ir::map({m_ * 2, 512}, repeated)}), "x4[min(uint("));
  expect_agreement({padded}, {{0}, {3}});
}

TEST_P(Kernels, WindowsSideBySide) {
  facts_.cores.count = 0;  // So that any image is large enough.
  const Tensor first = conv(input({2, 8, m_, n_}), weight({20, 8, 1, 1}));
  const Tensor depthwise = relu(conv(first, weight({20, 1, 3, 3})));
  expect_agreement({conv(depthwise, weight({4, 20, 1, 1}))}, {{1, 1}, {3, 8}, {5, 13}});
}

TEST_P(Kernels, LongReductionsAndThoseOverGroupsOfChannels) {
  m_ = expr::symbol(0, 40);
  const Tensor image = conv(input({2, 4, m_, 20}), weight({12, 4, 1, 1}));
  const Tensor groups = ir::reshape(image, {2, 4, m_ * 60});
  expect_agreement(
      {reduce_along(ir::Reducer::sum, groups, 2), reduce_along(ir::Reducer::max, input({m_ * 1001}), 0)},
      {{40}, {1}, {27}});
  EXPECT_EQ(dispatches_, 5);
}

TEST_P(Kernels, ConvolutionsWithOddChannelsAndDynamicImages) {
  const Tensor first = relu(conv(input({m_, 3, n_, k_}), weight({10, 3, 3, 3})));
  const Tensor depthwise = conv(first, weight({10, 1, 3, 3}));
  expect_agreement({add(conv(depthwise, weight({10, 10, 1, 1})), first)}, {{1, 1, 1}, {2, 9, 7}});
}

TEST_P(Kernels, SoftmaxAlongRowsAndColumnsOfAnyLength) {
  const Tensor x = input({m_, n_});
  expect_agreement({softmax(x, 1), softmax(x, 0)}, {{1, 1}, {3, 70}, {70, 5}, {2, 1031}, {1031, 2}, {4, 0}});
}

TEST_P(Kernels, ReductionsOfEveryKind) {
  const Tensor x = input({m_, n_});
  const Tensor wide =
      ir::map(x.shape(), [&](const Indices& at) { return expr::cast(ElementType::int64, x(at) * 1e12); });
  expect_agreement({reduce_along(ir::Reducer::sum, x, 0), reduce_along(ir::Reducer::min, x, 1),
                    reduce_along(ir::Reducer::sum, wide, 1)},
                   {{1, 1}, {45, 301}, {1100, 3}});
}

TEST_P(Kernels, NarrowElementsThatShareWords) {
  const Tensor x = input({m_, n_});
  std::vector<Tensor> outputs;
  for (const ElementType type :
       {ElementType::boolean, ElementType::int8, ElementType::uint16, ElementType::float16}) {
    const Tensor narrow = ir::map(x.shape(), [&](const Indices& at) {
      return expr::cast(type, expr::apply(expr::Op::floor, {x(at) * 2}));
    });
    outputs.insert(outputs.end(), {narrow, transposed(narrow)});
  }
  expect_agreement(outputs, {{1, 1}, {7, 5}, {4, 8}});
}

TEST_P(Kernels, GridsBeyondOneRowOfWorkgroups) {
  facts_.limits.workgroups_per_axis = 3;
  const Tensor x = input({700, 9});
  expect_agreement({relu(x), softmax(x, 1), matmul(x, weight({9, 5}))});
}

TEST_P(Kernels, TensorsThatTakeSeveralBindings) {
  facts_.limits.binding_bytes = 4096;
  m_ = expr::symbol(0, 50);
  const Tensor x = input({m_, 36});
  const Tensor hidden = relu(matmul(x, weight({36, 40})));
  const Tensor bytes = ir::map({m_, 101}, [&](const Indices& at) {
    return expr::cast(ElementType::int8, x({at[0], at[1] % 36}) * 99);
  });
  expect_agreement({softmax(hidden, 1), transposed(hidden), bytes}, {{50}, {41}, {1}});
}

TEST_P(Kernels, ScattersWhoseUpdatesCollide) {
  const Tensor x = input({m_});
  const Tensor positions =
      ir::map({m_}, [&](const Indices& at) { return expr::cast(ElementType::int32, x(at) * 9); });
  const Tensor whole =
      ir::map({m_}, [&](const Indices& at) { return expr::cast(ElementType::int16, x(at) * 500); });
  expect_agreement(
      {ir::scatter(ir::Reducer::sum, 7, positions, x), ir::scatter(ir::Reducer::max, 7, positions, x),
       ir::scatter(ir::Reducer::sum, 7, positions, whole),
       ir::scatter(ir::Reducer::min, 7, positions, whole)},
      {{200}, {3000}});
}

TEST_P(Kernels, RecurrencesOfAnyLength) {
  const Tensor x = input({m_, 3, 12});
  const auto take_step = [&](const std::vector<Tensor>& states, const Expr& step) {
    const Tensor sums = matmul(states[0], weight({12, 12}));
    const Tensor next =
        ir::map(sums.shape(), [&](const Indices& at) { return (sums(at) * 0.2) + x({step, at[0], at[1]}); });
    return ir::StepResults{{next}, {next}};
  };
  expect_agreement({relu(ir::recur({input({3, 12})}, m_, take_step).collected[0])}, {{0}, {1}, {20}});
}

TEST_P(Kernels, StatesThatSwapRepeatAndReadEachOthersNextValue) {
  const auto take_step = [&](const std::vector<Tensor>& states, const Expr&) {
    const Tensor sum =
        ir::map({3, 12}, [&](const Indices& at) { return (states[0](at) + states[1](at)) * 0.5; });
    return ir::StepResults{{states[1], sum, sum, softmax(sum, 1)}, {relu(states[2])}};
  };
  const auto [last, collected] =
      ir::recur({input({3, 12}), input({3, 12}), input({3, 12}), input({3, 12})}, m_, take_step);
  expect_agreement({last[0], last[2], last[3], collected[0]}, {{0}, {1}, {2}, {7}});
}

TEST_P(Kernels, PaddingNeverLetsStaleMemoryIn) {
  const Tensor queries = input({5, 8});
  const Tensor scores = matmul(queries, input({8, m_}));
  const auto loaded = load({matmul(softmax(scores, 1), matmul(input({m_, 8}), weight({8, 6})))});
  const auto not_numbers = [](std::vector<int64_t> shape) {
    return Value(shape, std::vector<float>(element_count(shape), NAN));
  };
  const std::vector<Value> poison{not_numbers({5, 8}), not_numbers({8, 64}), not_numbers({64, 8})};
  runner_->start({.loaded = loaded, .symbol_values = {64}},
                 std::array{poison.data(), &poison[1], &poison[2]});
  expect_agreement_on(loaded, {random_value({5, 8}, 1), random_value({8, 13}, 2), random_value({13, 8}, 3)},
                      {13});
}

TEST_P(Kernels, DimensionsKeepAllTheirBits) {
  const Tensor x = input({m_});
  const Expr huge = expr::cast(ElementType::int64, x.shape()[0]) * (int64_t{1} << 33);
  expect_agreement({ir::from_elements(ElementType::int64, {huge, -huge, m_ * m_ * m_})}, {{3}, {5000}});
}

INSTANTIATE_TEST_SUITE_P(, Kernels,
                         ::testing::Values(Mode{"fp32", false, false}, Mode{"fp16", false, true},
                                           Mode{"fp16_with_layout", false, true, true},
                                           Mode{"floor_fp16", true, true}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace pumice::testing
