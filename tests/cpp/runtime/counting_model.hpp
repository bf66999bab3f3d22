// A model of any depth whose exact answer is known without the engine.
#pragma once

#include <numeric>
#include <pumice/session.hpp>

#include "onnx/proto.hpp"

namespace pumice::testing {

inline std::vector<float> floats_of(const Value& value) {
  const std::span<const float> elements = value.elements<float>();
  return {elements.begin(), elements.end()};
}

/// y = x[rows, kColumns] after `layers` products, each of which moves every column one to the right and is
/// followed by adding `addend`. No two products fuse, so each is a dispatch.
struct CountingModel {
  static constexpr int64_t kColumns = 8;

  int layers = 2;
  float addend = 1;

  [[nodiscard]] Session load(const SessionOptions& options = {}) const {
    return Session(message().bytes(), options);
  }

  [[nodiscard]] onnx::test::Message message() const {
    using namespace onnx::test;
    std::vector<float> rotation(kColumns * kColumns);
    for (int64_t row = 0; row < kColumns; ++row) rotation[(row * kColumns) + ((row + 1) % kColumns)] = 1;
    Messages nodes;
    std::string latest = "x";
    for (int layer = 1; layer <= layers; ++layer) {
      const std::string product = "product" + std::to_string(layer);
      nodes.push_back(node("MatMul", {latest, "rotation"}, {product}));
      latest = layer == layers ? "y" : "sum" + std::to_string(layer);
      nodes.push_back(node("Add", {product, "addend"}, {latest}));
    }
    const Messages weights{raw_tensor("rotation", {kColumns, kColumns}, rotation),
                           raw_tensor("addend", {kColumns}, std::vector(kColumns, addend))};
    const Sizes shape{-1, kColumns};
    return model(graph(nodes, {declared("x", kFloat, shape)}, {declared("y", kFloat, shape)}, weights));
  }

  static std::vector<float> input(int64_t rows, int first) {
    std::vector<float> x(rows * kColumns);
    std::iota(x.begin(), x.end(), static_cast<float>(first));
    return x;
  }

  static Feeds feeds(int64_t rows, int first) { return {{"x", Value({rows, kColumns}, input(rows, first))}}; }

  [[nodiscard]] std::vector<float> answer(int64_t rows, int first) const {
    const std::vector<float> x = input(rows, first);
    std::vector<float> y(x.size());
    for (size_t index = 0; index < x.size(); ++index) {
      const size_t column = index % kColumns;
      y[index - column + ((column + layers) % kColumns)] = x[index] + (static_cast<float>(layers) * addend);
    }
    return y;
  }

  void expect_right_run(Session& session, int64_t rows, int first) const {
    EXPECT_EQ(floats_of(session.run(feeds(rows, first)).at(0)), answer(rows, first));
  }
};

}  // namespace pumice::testing
