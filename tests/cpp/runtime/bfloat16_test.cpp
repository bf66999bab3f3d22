// Models in bfloat16 on bfloat16 matrix units. What the device lacks is emulated.
#include "codegen/known_cases.hpp"
#include "runtime/kernels.hpp"
#include "vk/glsl.hpp"

namespace pumice::testing {
namespace {

using enum ElementType;

class Bfloat16 : public Kernels {
 protected:
  Bfloat16() {
    facts_.cores.registers_per_invocation = 1024;
    prefer(unit_.name, unit_.layout ? "matmul 1x2x1 1x1x1 2\nattention 2x1x1 1x1x1 2"
                                    : "matmul 1x2x1 1x1x2 1\nattention 2x1x1 1x2x1 1");
  }

  static Value in_bfloat16(const Tensor& constant) {
    return eval::value_of(ir::converted(constant, bfloat16));
  }
  static Tensor bfloat16_weight(std::vector<int64_t> shape) {
    return ir::constant(in_bfloat16(weight(std::move(shape))));
  }

  /// Runs the graph on random inputs times `scale`. Each of a few roundings may cost 2^-9 of a value.
  std::shared_ptr<const runtime::LoadedProgram> expect_agreement_at(double scale, const Tensor& output) {
    const auto loaded = load({output});
    std::vector<Value> inputs;
    for (const Tensor& one : graph_.inputs)
      inputs.push_back(in_bfloat16(
          scaled(ir::constant(random_value(ir::example_shape(one.shape()), inputs.size())), scale)));
    const runtime::GpuRun run = runner_->start({.loaded = loaded}, pointers_to(inputs));
    const Value actual = run.finish().result(0);
    const Value expected = eval::evaluate(graph_.outputs, inputs).at(0);
    double largest = 0;
    double worst = 0;
    for (int64_t i = 0; i < expected.size(); ++i) {
      const double error = std::abs(element_as_double(actual, i) - element_as_double(expected, i));
      largest = std::max(largest, std::abs(element_as_double(expected, i)));
      worst = std::max(worst, std::isnan(error) ? INFINITY : error);
    }
    EXPECT_LT(worst, largest / 100);
    EXPECT_TRUE(has_shader_with(*loaded, unit_.format.helpers));
    return loaded;
  }

  target::MatrixUnit unit_ = GetParam().unit.value();
};

TEST_P(Bfloat16, MultipliesBeyondTheRangeOfFloat16AndStoresNarrowTensors) {
  const Tensor hidden = relu(matmul(add_input(graph_, {21, 70}, bfloat16), bfloat16_weight({70, 44})));
  const Tensor output = matmul(hidden, bfloat16_weight({44, 19}));
  expect_agreement_at(1e-20, output);
  const auto loaded = expect_agreement_at(1e20, output);
  EXPECT_TRUE(std::ranges::any_of(loaded->program.buffers, [](const plan::Buffer& buffer) {
    return buffer.bytes.as_int() == 21 * 48 * 2;
  })) << "the hidden tensor takes two bytes an element, with its rows padded to whole vectors";
}

TEST_P(Bfloat16, Convolves) {
  expect_agreement_at(1, conv(add_input(graph_, {2, 5, 7, 6}, bfloat16), bfloat16_weight({20, 5, 3, 3})));
}

TEST_P(Bfloat16, Attends) {
  const Tensor queries = add_input(graph_, {2, 37, 24}, bfloat16);
  const Tensor dots = scores_of(queries, add_input(graph_, {2, 45, 24}, bfloat16));
  const auto loaded =
      expect_agreement_at(1, mixed(softmax(dots, 2), add_input(graph_, {2, 45, 20}, bfloat16)));
  EXPECT_EQ(loaded->program.shaders.size(), 1);
}

TEST_P(Bfloat16, StaysApartFromFloat16InTheSpirv) {
  if (!runtime::linked_shader_compiler().has_nested_spirv_types) GTEST_SKIP() << "glslang is too old";
  const std::vector<uint32_t> words =
      vk::detail::compile_glsl(codegen::known_case_of(unit_, {}).glsl, {1, 5}, "check");
  constexpr uint32_t kTypeFloat = 22;
  std::vector<uint32_t> lengths;
  for (size_t i = 5; i < words.size(); i += words[i] >> 16U) {
    if ((words[i] & 0xffffU) == kTypeFloat && words[i + 2] == 16) lengths.push_back(words[i] >> 16U);
  }
  EXPECT_EQ(lengths, (std::vector<uint32_t>{3, 4}))
      << "float16 comes first, and only bfloat16 has an encoding";
}

INSTANTIATE_TEST_SUITE_P(, Bfloat16,
                         ::testing::Values(Mode{"mma", false, false, false, unit_named("bfloat16 mma")},
                                           Mode{"cooperative", false, false, false,
                                                cooperative_unit({16, 16, 16}, 32, bfloat16)}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace pumice::testing
