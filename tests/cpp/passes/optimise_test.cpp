#include "passes/optimise.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <unordered_set>

#include "expr/walk.hpp"
#include "graphs.hpp"
#include "passes/append.hpp"
#include "passes/verify.hpp"
#include "test_support.hpp"

namespace pumice::testing {
namespace {

class Passes : public ::testing::Test {
 protected:
  Tensor input(ir::Shape shape) { return add_input(graph_, std::move(shape)); }

  const std::vector<passes::Kernel>& kernels_for(std::vector<Tensor> outputs,
                                                 Precision precision = Precision::model) {
    graph_.outputs = std::move(outputs);
    optimised_ = passes::optimise(graph_, limits_,
                                  {.precision = precision,
                                   .verifies = true,
                                   .on_dump = [&](std::string_view pass, const std::string& dump) {
                                     dumps_[std::string(pass)] = dump;
                                   }});
    return optimised_.kernels;
  }

  [[nodiscard]] passes::Storage storage_of(const Tensor& tensor) const {
    return optimised_.storage.of(tensor);
  }

  ir::Graph graph_;
  passes::FusionLimits limits_;
  std::map<std::string, std::string> dumps_;
  passes::KernelGraph optimised_;
};

TEST_F(Passes, BiasResidualAndActivationJoinTheConvolution) {
  const Tensor x = input({expr::symbol(0, 1), 8, 6, 6});
  const auto& kernels = kernels_for({relu(add(add(conv(x, weight({8, 8, 3, 3})), weight({8, 1, 1})), x))});
  ASSERT_EQ(kernels.size(), 2) << "the first copies the input";
  EXPECT_TRUE(as_matmul(kernels[1]));
}

TEST_F(Passes, AnEpilogueReachesThroughReshapesAndTransposes) {
  const Tensor heads = ir::reshape(matmul(input({6, 8}), weight({8, 12})), {18, 4});
  EXPECT_EQ(kernels_for({relu(transposed(heads))}).size(), 1);
}

TEST_F(Passes, AValueUsedTwiceAtOneIndexIsStillFused) {
  const Tensor y = relu(matmul(input({6, 8}), weight({8, 12})));
  EXPECT_EQ(kernels_for({add(y, relu(y))}).size(), 1);
}

TEST_F(Passes, OfTwoMatmulsInASumTheDeeperTakesIt) {
  const Tensor x = input({8, 8});
  const Tensor shortcut = matmul(x, weight({8, 8}, 1));
  const auto& kernels = kernels_for({add(matmul(matmul(x, weight({8, 8}, 2)), weight({8, 8}, 3)), shortcut)});
  ASSERT_EQ(kernels.size(), 3);
  EXPECT_EQ(std::ranges::count(kernels, shortcut, &passes::Kernel::output), 1);
}

TEST_F(Passes, SoftmaxIsOneKernelAndItsMaskJoinsTheMatmulBefore) {
  const Expr length = expr::symbol(0, 9);
  const Tensor scores = add(matmul(input({length, 8}), input({8, length})), input({length}));
  const auto& kernels = kernels_for({softmax(scores, 1)});
  ASSERT_EQ(kernels.size(), 2);
  EXPECT_EQ(kernels[0].output, scores);
  EXPECT_EQ(reductions_of(kernels[1]).size(), 2);
}

TEST_F(Passes, AMatmulReadsThroughViewsButNotThroughArithmetic) {
  const Tensor x = input({8, 8});
  EXPECT_EQ(kernels_for({matmul(transposed(x), x)}).size(), 1);
  EXPECT_EQ(kernels_for({matmul(relu(x), x)}).size(), 2);
}

TEST_F(Passes, NoKernelExceedsTheLimitOnBuffers) {
  Tensor sum = input({4});
  for (int i = 0; i < 40; ++i) sum = add(sum, input({4}));
  for (const passes::Kernel& kernel : kernels_for({sum})) {
    std::unordered_set<Tensor> read;
    for (const Expr& load : loads_of(kernel)) read.insert(Tensor::read_by(load));
    EXPECT_LE(read.size(), 7);
  }
  EXPECT_EQ(optimised_.kernels.size(), 7);
}

TEST_F(Passes, ArithmeticOnConstantsIsFoldedUnlessItGrowsThem) {
  const Tensor x = input({100, 100});
  EXPECT_EQ(loads_of(kernels_for({add(x, add(weight({100}, 1), weight({100}, 2)))}).at(0)).size(), 2);
  EXPECT_EQ(loads_of(kernels_for({add(x, add(weight({100}, 1), weight({100, 1}, 2)))}).at(0)).size(), 3);
}

TEST_F(Passes, ChannelsLastSpreadsFromConvolutionsButNotToResults) {
  const Tensor first = conv(input({1, 3, 9, 9}), weight({10, 3, 3, 3}));
  const Tensor filter = weight({10, 1, 3, 3});
  const Tensor depthwise = conv(first, filter);
  const Tensor last = conv(depthwise, weight({8, 10, 1, 1}));
  const auto& kernels = kernels_for({last});
  ASSERT_EQ(kernels.size(), 4) << "the first copies the input";
  EXPECT_FALSE(as_matmul(kernels[2]));
  for (size_t i = 0; i < 3; ++i) EXPECT_EQ(storage_of(kernels[i].output).innermost, 1);
  EXPECT_EQ(storage_of(filter).innermost, 0);
  EXPECT_EQ(optimised_.storage.stored_shape(kernels[1].output), (ir::Shape{1, 9, 9, 12}));
  EXPECT_FALSE(storage_of(kernels[3].output).innermost);
}

TEST_F(Passes, PatchesAreReadInPlaceAlongTheirRows) {
  const Tensor image = input({3, 32, 32});
  const Tensor filter = weight({8, 3, 16, 16});
  const auto& kernels =
      kernels_for({ir::contract({8, 2, 2}, {16, 16, 3}, [&](const Indices& at, const Indices& k) {
        return ir::Factors{image({k[2], (at[1] * 16) + k[0], (at[2] * 16) + k[1]}),
                           filter({at[0], k[2], k[0], k[1]})};
      })});
  ASSERT_EQ(kernels.size(), 1);
  EXPECT_EQ(passes::extents_of(kernels[0].inner), (ir::Shape{16, 3, 16}));
}

TEST_F(Passes, ACheapMapIsComputedTwiceRatherThanStored) {
  const Tensor shifted = add(input({6, 8}), input({8}));
  EXPECT_EQ(kernels_for({reduce_along(ir::Reducer::sum, shifted, 0), relu(shifted)}).size(), 2);
  const Tensor sum = add(input({6, 8}), input({6, 8}));
  EXPECT_EQ(kernels_for({reduce_along(ir::Reducer::sum, sum, 0), relu(sum)}).size(), 3);
}

TEST_F(Passes, AQuotientIsExactUnlessItIsRoundedToHalvesAnyway) {
  const Tensor x = input({8, 8});
  const auto keeps_exact = [&](bool floors, bool narrows) {
    const Tensor quotients = ir::map({8, 8}, [&](const Indices& at) {
      const Expr quotient = expr::apply(expr::Op::divide_exactly, {x(at), 3.0});
      return floors ? expr::apply(expr::Op::floor, {quotient}) : quotient + 1;
    });
    const Expr value =
        kernels_for({matmul(quotients, x)}, narrows ? Precision::fp16 : Precision::model).at(0).value;
    return std::ranges::count(expr::nodes_of(value), expr::Op::divide_exactly, &Expr::op) > 0;
  };
  EXPECT_TRUE(keeps_exact(false, false));
  EXPECT_TRUE(keeps_exact(true, true));
  EXPECT_FALSE(keeps_exact(false, true));
}

TEST_F(Passes, AnEmbeddingTableKeepsItsRows) {
  const Tensor ids = add_input(graph_, {16}, ElementType::int64);
  const Tensor table = weight({50, 32});
  const auto& kernels = kernels_for({ir::map(
      {16, 32}, [&](const Indices& at) { return table({expr::cast(expr::kIndex, ids({at[0]})), at[1]}); })});
  EXPECT_EQ(kernels.at(0).vector_axis, expr::axis(1, 32));
  EXPECT_FALSE(storage_of(table).innermost);
}

TEST_F(Passes, OnlyWhatLiesBetweenMatmulsIsNarrowed) {
  const Tensor hidden = relu(matmul(input({8, 8}), weight({8, 8})));
  const Tensor scores = matmul(hidden, weight({8, 8}));
  const Tensor result = matmul(softmax(scores, 1), weight({8, 8}));
  kernels_for({result}, Precision::fp16);
  EXPECT_EQ(storage_of(hidden).type, ElementType::float16);
  EXPECT_EQ(storage_of(scores).type, ElementType::float32);
  EXPECT_EQ(storage_of(result).type, ElementType::float32);
  kernels_for({result});
  EXPECT_EQ(storage_of(hidden).type, ElementType::float32);
}

TEST_F(Passes, EachPassHasADump) {
  kernels_for({relu(matmul(input({6, 8}), weight({8, 12}))).with_origin("layer")});
  for (const char* pass :
       {"int8", "simplify", "copy-inputs", "winograd", "fuse", "repeats", "unread", "narrow", "layout"})
    EXPECT_TRUE(contains(dumps_[pass], "layer")) << pass;
}

TEST_F(Passes, OnlyAnInputUnderOverlappingWindowsIsCopied) {
  const Tensor x = input({1, 8, 6, 6});
  EXPECT_TRUE(is_elementwise(kernels_for({conv(x, weight({8, 8, 3, 3}))}).at(0)));
  EXPECT_NE(dumps_["copy-inputs"], dumps_["simplify"]);
  EXPECT_EQ(kernels_for({matmul(input({6, 8}), weight({8, 8}))}).size(), 1);
  EXPECT_EQ(dumps_["copy-inputs"], dumps_["simplify"]);
}

TEST_F(Passes, AttentionIsOneKernelIfItsShapeFits) {
  const Tensor scores = add(matmul(input({9, 16}), transposed(input({20, 16}))), input({9, 20}));
  const Tensor attended = matmul(softmax(scores, 1), input({20, 24}));
  limits_.attention_fits = [](const passes::AttentionShape& shape) {
    return shape.head_size == 16 && shape.value_size == 24;
  };
  ASSERT_EQ(kernels_for({attended}).size(), 1);
  const auto* attention = optimised_.kernels[0].as<passes::Attention>();
  ASSERT_NE(attention, nullptr);
  EXPECT_EQ(expr::loads_in(attention->score).size(), 1) << "the mask";
  EXPECT_EQ(loads_of(optimised_.kernels[0]).size(), 4);
  limits_.attention_fits = [](const passes::AttentionShape&) { return false; };
  EXPECT_EQ(kernels_for({attended}).size(), 3);
}

TEST_F(Passes, AConcatenationToACacheWritesOnlyTheNewSlices) {
  const Expr length = expr::symbol(0, 40);
  const Tensor past = input({2, length, 8});
  const Tensor added = input({2, 3, 8});
  graph_.outputs = {ir::map({2, length + 3, 8}, [&](const Indices& at) {
    return expr::select(expr::less(at[1], length), past(at), added({at[0], at[1] - length, at[2]}));
  })};
  const std::vector<passes::Continuation> found = passes::find_continuations(graph_);
  ASSERT_EQ(found, (std::vector<passes::Continuation>{{.output = 0, .input = 0, .axis = 1}}));
  graph_ = passes::with_appends(graph_, found, 0, false).graph;
  const auto& kernels = kernels_for(graph_.outputs);
  ASSERT_EQ(kernels.size(), 1);
  EXPECT_EQ(passes::count_of(kernels[0].outer).as_int(), 2 * 3 * 8);
  EXPECT_GT(example_value(kernels[0].output.shape()[1]), 43) << "spare capacity";

  graph_.outputs = {relu(past)};
  EXPECT_TRUE(passes::find_continuations(graph_).empty());
}

TEST_F(Passes, ATensorThatRepeatsAlongAnAxisIsComputedOnce) {
  const Tensor keeps = input({30});
  const Tensor mask =
      ir::map({20, 30}, [&](const Indices& at) { return expr::apply(expr::Op::exp, {keeps({at[1]})}); });
  const auto& kernels = kernels_for({softmax(add(mask, input({20, 30})), 1), relu(mask)});
  ASSERT_EQ(kernels.size(), 3);
  EXPECT_EQ(passes::count_of(kernels[0].outer).as_int(), 30);
  EXPECT_NE(dumps_["repeats"], dumps_["fuse"]);
}

TEST_F(Passes, OnlyTheSliceThatIsReadIsComputed) {
  const Tensor rows = softmax(matmul(input({20, 8}), weight({8, 12})), 1);
  const auto& kernels = kernels_for({ir::map({12}, [&](const Indices& at) { return rows({5, at[0]}); })});
  EXPECT_EQ(passes::count_of(kernels.at(0).outer).as_int(), 12);
  EXPECT_NE(dumps_["unread"], dumps_["simplify"]);
}

TEST_F(Passes, TheLastOfADynamicNumberOfRowsIsAllThatIsComputedOrStored) {
  const Expr length = expr::symbol(0, 20);
  const Tensor hidden = relu(matmul(input({length, 8}), weight({8, 16})));
  const Tensor logits = ir::reshape(matmul(hidden, weight({16, 12})), {1, length, 3, 4});
  const Tensor last =
      ir::map({3, 4}, [&](const Indices& at) { return logits({0, length - 1, at[0], at[1]}); });
  ASSERT_EQ(kernels_for({last}).size(), 2);
  EXPECT_EQ(optimised_.kernels[0].output.size().as_int(), 16);
  EXPECT_EQ(passes::count_of(optimised_.kernels[1].outer).as_int(), 12);

  ASSERT_EQ(kernels_for({last, hidden}).size(), 2);
  EXPECT_EQ(optimised_.kernels[0].output.size(), length * 16) << "another reader takes all rows";
  EXPECT_EQ(passes::count_of(optimised_.kernels[1].outer).as_int(), 12);
}

TEST_F(Passes, QuantisedOperandsAreMultipliedAsInt8WhereTheDeviceIsFastAtThat) {
  const auto dequantised = [](const Tensor& x, int zero) {
    return ir::map(x.shape(),
                   [&](const Indices& at) { return (expr::cast(ElementType::float32, x(at)) - zero) * 0.5; });
  };
  const Tensor a = dequantised(add_input(graph_, {8, 32}, ElementType::uint8), 3);
  const Tensor weights = dequantised(ir::constant(Value({32, 8}, std::vector<int8_t>(256, 5))), 0);
  const Tensor activations = dequantised(add_input(graph_, {32, 8}, ElementType::int8), 0);
  const auto operand_type = [&](const Tensor& b, passes::Int8Matmuls fast) {
    limits_.int8_matmuls = fast;
    return kernels_for({matmul(a, b)}).back().operand_type;
  };
  using enum passes::Int8Matmuls;
  EXPECT_EQ(operand_type(weights, with_weights), ElementType::int8);
  EXPECT_EQ(operand_type(activations, all), ElementType::int8);
  EXPECT_EQ(operand_type(activations, with_weights), ElementType::float16)
      << "it holds the differences exactly";
  EXPECT_EQ(operand_type(weights, none), ElementType::float16);
}

TEST_F(Passes, TheVerifierFindsBrokenKernels) {
  kernels_for({softmax(matmul(input({6, 8}), weight({8, 12})), 1)});
  const auto expect_found = [&](std::string_view rule,
                                const std::function<void(std::vector<passes::Kernel>&)>& damage) {
    passes::KernelGraph broken = optimised_;
    damage(broken.kernels);
    EXPECT_FAILS(InternalError, rule, passes::verify(broken));
    EXPECT_FAILS(InternalError, "after the pass 'mine'", finish_pass("mine", broken, {.verifies = true}));
  };
  expect_found("written before it", [](auto& kernels) { std::swap(kernels[0], kernels[1]); });
  expect_found("each result", [](auto& kernels) { kernels.pop_back(); });
  expect_found("axes of the loops around it", [](auto& kernels) { kernels[0].inner.clear(); });
  expect_found("one index for each axis", [](auto& kernels) { kernels[0].output_index.pop_back(); });
  expect_found("computed before it is used", [](auto& kernels) {
    std::ranges::reverse(std::get<passes::Loops>(kernels[1].body).reductions);
  });
}

}  // namespace
}  // namespace pumice::testing
