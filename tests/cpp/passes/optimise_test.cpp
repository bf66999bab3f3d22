#include "passes/optimise.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <unordered_set>

#include "expr/walk.hpp"
#include "graphs.hpp"

namespace pumice::testing {
namespace {

class Passes : public ::testing::Test {
 protected:
  Tensor input(ir::Shape shape) { return add_input(graph_, std::move(shape)); }

  const std::vector<passes::Kernel>& kernels_for(std::vector<Tensor> outputs,
                                                 const passes::Options& options = {}) {
    graph_.outputs = std::move(outputs);
    optimised_ = passes::optimise(graph_, options);
    return optimised_.kernels;
  }

  [[nodiscard]] passes::Storage storage_of(const Tensor& tensor) const {
    return optimised_.storage.of(tensor);
  }

  ir::Graph graph_;
  passes::KernelGraph optimised_;
};

TEST_F(Passes, BiasResidualAndActivationJoinTheConvolution) {
  const Tensor x = input({expr::symbol(0, 1), 8, 6, 6});
  const auto& kernels = kernels_for({relu(add(add(conv(x, weight({8, 8, 3, 3})), weight({8, 1, 1})), x))});
  ASSERT_EQ(kernels.size(), 2) << "the first copies the input";
  EXPECT_TRUE(as_matrix_product(kernels[1]));
}

TEST_F(Passes, AnEpilogueReachesThroughReshapesAndTransposes) {
  const Tensor heads = ir::reshape(matmul(input({6, 8}), weight({8, 12})), {18, 4});
  EXPECT_EQ(kernels_for({relu(transposed(heads))}).size(), 1);
}

TEST_F(Passes, AValueUsedTwiceAtOneIndexIsStillFused) {
  const Tensor y = relu(matmul(input({6, 8}), weight({8, 12})));
  EXPECT_EQ(kernels_for({add(y, relu(y))}).size(), 1);
}

TEST_F(Passes, OfTwoProductsInASumTheDeeperTakesIt) {
  const Tensor x = input({8, 8});
  const Tensor shortcut = matmul(x, weight({8, 8}, 1));
  const auto& kernels = kernels_for({add(matmul(matmul(x, weight({8, 8}, 2)), weight({8, 8}, 3)), shortcut)});
  ASSERT_EQ(kernels.size(), 3);
  EXPECT_EQ(std::ranges::count(kernels, shortcut, &passes::Kernel::output), 1);
}

TEST_F(Passes, SoftmaxIsOneKernelAndItsMaskJoinsTheProductBefore) {
  const Expr length = expr::symbol(0, 9);
  const Tensor scores = add(matmul(input({length, 8}), input({8, length})), input({length}));
  const auto& kernels = kernels_for({softmax(scores, 1)});
  ASSERT_EQ(kernels.size(), 2);
  EXPECT_EQ(kernels[0].output, scores);
  EXPECT_EQ(kernels[1].stages.size(), 2);
}

TEST_F(Passes, AProductReadsThroughViewsButNotThroughArithmetic) {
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
  EXPECT_FALSE(as_matrix_product(kernels[2]));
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
    const Expr value = kernels_for({matmul(quotients, x)}, {.float32_may_narrow = narrows}).at(0).value;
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

TEST_F(Passes, OnlyWhatLiesBetweenProductsIsNarrowed) {
  const Tensor hidden = relu(matmul(input({8, 8}), weight({8, 8})));
  const Tensor scores = matmul(hidden, weight({8, 8}));
  const Tensor result = matmul(softmax(scores, 1), weight({8, 8}));
  kernels_for({result}, {.float32_may_narrow = true});
  EXPECT_EQ(storage_of(hidden).type, ElementType::float16);
  EXPECT_EQ(storage_of(scores).type, ElementType::float32);
  EXPECT_EQ(storage_of(result).type, ElementType::float32);
  kernels_for({result});
  EXPECT_EQ(storage_of(hidden).type, ElementType::float32);
}

}  // namespace
}  // namespace pumice::testing
