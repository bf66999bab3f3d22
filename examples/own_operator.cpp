// Defines a tensor by its elements, prints it, and runs it on the evaluator and on the GPU. Then makes it an
// operator that any model can use: pass the path of one that has com.example.Smooth nodes.
#include <pumice/pumice.hpp>

#include <cmath>
#include <cstdio>

namespace te = pumice::te;

/// The mean of each element and its `reach` neighbours on either side, along a vector.
te::Tensor smooth(const te::Tensor& x, int64_t reach) {
  const te::Tensor sums =
      te::reduce(te::Reducer::sum, x.shape(), {(2 * reach) + 1}, [&](const auto& at, const auto& tap) {
        return x({min(max(at[0] + tap[0] - reach, 0), x.shape()[0] - 1)});
      });
  return te::compute(x.shape(), [&](const auto& at) { return sums(at) / ((2 * reach) + 1); });
}

int main(int count, char** arguments) try {
  const te::Tensor y = smooth(te::placeholder("x", pumice::ElementType::float32, {4}), 1);
  std::fputs(to_string(y).c_str(), stdout);
  for (const char* device : {"reference", ""}) {
    pumice::Session session({{"y", y}}, {.device = device});
    const pumice::Value result = session.run({{"x", pumice::Value({4}, std::vector<float>{0, 3, 9, 0})}})[0];
    std::printf("%s: y[1] = %g\n", session.device_name().c_str(), result.elements<float>()[1]);
    if (std::abs(result.elements<float>()[1] - 4) > 1e-5) return 1;
  }

  pumice::Registry registry;
  registry.add({.domain = "com.example",
                .name = "Smooth",
                .inputs = {{pumice::ElementType::float32}},
                .attributes = {{"reach", int64_t{1}}},
                .lower = [](const std::vector<te::Tensor>& inputs, const pumice::Attributes& attributes) {
                  return std::vector{smooth(inputs[0], std::get<int64_t>(attributes.at("reach")))};
                }});
  if (count > 1) {
    const pumice::Session session(arguments[1], {.registry = &registry});
    std::printf("loaded a model with %zu outputs\n", session.outputs().size());
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
