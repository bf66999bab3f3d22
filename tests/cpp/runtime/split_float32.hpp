// Float32 matmuls and attention on float16 matrix units must be as accurate as plain float32, whatever the
// operands' range. What the device lacks is emulated.
#pragma once

#include <random>

#include "runtime/kernels.hpp"

namespace pumice::testing {

using Element = std::function<float(int64_t row, int64_t column)>;

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

class SplitFloat32 : public Kernels {
 protected:
  SplitFloat32() { facts_.cores.registers_per_invocation = 1024; }

  void SetUp() override {
    Kernels::SetUp();
    if (!facts_.features.exact_float16_conversion) GTEST_SKIP() << "the device has no float16 arithmetic";
  }

  void use_tile(std::string_view kernel, const std::string& tile) {
    graph_.inputs.clear();
    prefer(unit_.name, text("{} {}", kernel, tile));
  }

  [[nodiscard]] static bool splits(const runtime::LoadedProgram& loaded) {
    return has_shader_with(loaded, "SPLITS_FLOAT32 1");
  }

  float normal() { return std::normal_distribution<float>()(random_); }
  /// Between 2^-most and 2^most.
  float any_power(int most) { return std::ldexp(1.0F, static_cast<int>(random_() % (2 * most)) - most); }

  static Value matrix(int64_t rows, int64_t columns, const Element& element) {
    std::vector<float> elements;
    for (int64_t i = 0; i < rows * columns; ++i) elements.push_back(element(i / columns, i % columns));
    return {{rows, columns}, elements};
  }

  Value result_of(const std::shared_ptr<const runtime::LoadedProgram>& loaded,
                  const std::vector<Value>& inputs) {
    const runtime::GpuRun run = runner_->start({.loaded = loaded}, pointers_to(inputs));
    EXPECT_TRUE(run.finish().overflows().empty());
    const Value result = run.finish().result(0);
    return Value::copy_of(result.type(), result.shape(), result.bytes());
  }

  /// Each element may be off by this share of its entry in `sizes`. One that is not finite must be the same.
  static void expect_within(double share, const Value& actual, const Value& expected, const Value& sizes) {
    for (int64_t i = 0; i < expected.size(); ++i) {
      const double wanted = element_as_double(expected, i);
      const double got = element_as_double(actual, i);
      if (std::isfinite(wanted)) {
        ASSERT_NEAR(got, wanted, share * element_as_double(sizes, i)) << "element " << i;
      } else {
        ASSERT_TRUE(got == wanted || (std::isnan(got) && std::isnan(wanted)))
            << "element " << i << " is " << got;
      }
    }
  }

  static Tensor absolute(const Tensor& x) {
    return ir::map(x.shape(), [&](const Indices& at) { return expr::apply(expr::Op::abs, {x(at)}); });
  }

  /// The root mean square of the errors, each relative to its entry in `sizes`.
  static double error_of(const Value& actual, const Value& expected, const Value& sizes) {
    double squares = 0;
    for (int64_t i = 0; i < expected.size(); ++i) {
      const double error = element_as_double(actual, i) - element_as_double(expected, i);
      if (std::isfinite(error) && error != 0) squares += std::pow(error / element_as_double(sizes, i), 2);
    }
    return std::sqrt(squares / static_cast<double>(expected.size()));
  }

  Element normal_times(float scale) {
    return [=, this](int64_t, int64_t) { return normal() * scale; };
  }

  target::MatrixUnit unit_ = GetParam().unit.value();
  std::minstd_rand random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): a test must repeat
};

inline std::vector<Mode> units_that_split() {
  const auto on = [](const char* name, target::MatrixUnit unit) {
    return Mode{name, false, false, false, unit};
  };
  return {on("mma", unit_named("split float32 mma")),
          on("16x16x16_by_32", cooperative_unit({16, 16, 16}, 32, ElementType::float32)),
          on("16x16x16_by_64", cooperative_unit({16, 16, 16}, 64, ElementType::float32)),
          on("8x16x16_by_16", cooperative_unit({8, 16, 16}, 16, ElementType::float32)),
          on("8x8x8_by_8", cooperative_unit({8, 8, 8}, 8, ElementType::float32))};
}

}  // namespace pumice::testing
