// Makes each optional path compute wrongly, and expects right answers all the same.
#include "runtime/self_checks.hpp"

#include "runtime/kernels.hpp"
#include "vk/spy.hpp"

namespace pumice::testing {
namespace {

using enum ElementType;
using ::testing::internal::CaptureStderr;
using ::testing::internal::GetCapturedStderr;

// Numbers from the SPIR-V specification.
constexpr uint32_t kOpUndef = 1;
constexpr uint32_t kOpExtInst = 12;
constexpr uint32_t kOpTypeFloat = 22;
constexpr uint32_t kOpTypeVector = 23;
constexpr uint32_t kOpFConvert = 115;
constexpr uint32_t kOpGroupNonUniformShuffleXor = 346;
constexpr uint32_t kOpSDot = 4450;
constexpr uint32_t kOpCooperativeMatrixMulAdd = 4459;

/// Makes the result of every instruction with this opcode undefined. With `only_float16`, only of those that
/// give a vector of float16.
void break_instructions(std::span<uint32_t> module, uint32_t opcode, bool only_float16) {
  std::set<uint32_t> float16_types;
  for (std::span<uint32_t> rest = module.subspan(5); !rest.empty();) {
    const std::span<uint32_t> words = rest.first(rest[0] >> 16U);
    rest = rest.subspan(words.size());
    const uint32_t op = words[0] & 0xffffU;
    if ((op == kOpTypeFloat && words[2] == 16) || (op == kOpTypeVector && float16_types.contains(words[2])))
      float16_types.insert(words[1]);
    if (op != opcode || (only_float16 && !float16_types.contains(words[1]))) continue;
    words[0] = 3U << 16U | kOpUndef;
    std::ranges::fill(words.subspan(3), 1U << 16U);  // OpNop
  }
}

class SelfChecks : public Kernels {
 protected:
  SelfChecks() { performance_ = schedule::small_shader_model(); }

  /// Opens the device anew, behind a driver that miscompiles one instruction.
  void open_with_broken(uint32_t opcode, bool only_float16 = false) {
    spy_.CreateShaderModule.replacement = [=, this](VkDevice device, const VkShaderModuleCreateInfo* info,
                                                    const VkAllocationCallbacks* allocator,
                                                    VkShaderModule* module) {
      std::vector words(info->pCode, info->pCode + (info->codeSize / 4));
      break_instructions(words, opcode, only_float16);
      VkShaderModuleCreateInfo broken = *info;
      broken.pCode = words.data();
      return spy_.CreateShaderModule.real(device, &broken, allocator, module);
    };
    device_ = spy_.open({.cache_folder = folder_.path()});
  }

  void TearDown() override {
    runner_.reset();
    device_ = device();
    Kernels::TearDown();
  }

  [[nodiscard]] bool is_claimed(std::string_view path) const {
    return std::ranges::count(runtime::self_checks_of(device()), path, &runtime::SelfCheck::name) > 0;
  }

  /// Uses every optional path that the facts have.
  std::vector<Tensor> outputs() {
    graph_.inputs.clear();
    const auto bytes = [&](const Tensor& x) {
      return ir::converted(ir::map(x.shape(), [&](const Indices& at) { return cast(int8, x(at) * 100); }),
                           float32);
    };
    std::vector<int8_t> elements(size_t{64} * 24);
    for (size_t i = 0; i < elements.size(); ++i) elements[i] = static_cast<int8_t>(i % 7);
    const Tensor integers = ir::constant(Value({64, 24}, elements));
    return {matmul(relu(matmul(input({20, 64}), weight({64, 24}))), weight({24, 8})),
            matmul(bytes(input({20, 64})), ir::converted(integers, float32)), softmax(input({3, 500}), 1)};
  }

  /// Whether all results are right with these facts.
  bool is_right_with(const target::DeviceFacts& facts) {
    facts_ = facts;
    const auto loaded = load(outputs());
    std::vector<Value> inputs;
    for (const Tensor& one : graph_.inputs)
      inputs.push_back(random_value(ir::evaluate(one.shape(), {}), inputs.size()));
    const runtime::GpuRun run = runner_->start({.loaded = loaded}, pointers_to(inputs));
    const std::vector<Value> expected = eval::evaluate(graph_.outputs, inputs, {});
    for (size_t i = 0; i < expected.size(); ++i) {
      const Value actual = run.finish().result(i);
      for (int64_t at = 0; at < actual.size(); ++at) {
        const double wanted = element_as_double(expected[i], at);
        if (!(std::abs(element_as_double(actual, at) - wanted) <= (i == 2 ? 1e-5 : 0.05))) return false;
      }
    }
    return true;
  }

  void expect_caught(const std::string& path, const target::DeviceFacts& claimed) {
    CaptureStderr();
    const target::DeviceFacts checked = runtime::checked_facts(device_, claimed);
    EXPECT_TRUE(contains(GetCapturedStderr(), "failed a check of " + path));
    EXPECT_TRUE(is_right_with(checked));
    EXPECT_FALSE(is_right_with(claimed)) << "without the check, the fault must show";
  }

  void expect_driver_fault_caught(const std::string& path, uint32_t opcode, bool only_float16 = false) {
    if (!is_claimed(path)) GTEST_SKIP() << "the device has no " << path;
    open_with_broken(opcode, only_float16);
    if (path.ends_with("products") || path.ends_with("adds")) prefer(path, "matmul 8x8x1 4x4x2 1 lean");
    target::DeviceFacts claimed = runtime::expected_facts(device_.capabilities());
    // Quantised matmuls take the dot products only where there are no matrices.
    if (opcode == kOpSDot)
      std::erase_if(claimed.matrix_units, [](const auto& unit) { return unit.worker_size > 1; });
    expect_caught(path, claimed);
  }

  Spy spy_;
  TemporaryFolder folder_;
};

TEST_P(SelfChecks, PassOnThisDevice) {
  for (const auto& [name, passed] : runtime::self_checks_of(device())) EXPECT_TRUE(passed) << name;
}

TEST_P(SelfChecks, CatchFaultyShuffles) {
  expect_driver_fault_caught("subgroup shuffles", kOpGroupNonUniformShuffleXor);
}

TEST_P(SelfChecks, CatchFaultyConversions) {
  expect_driver_fault_caught("float16 conversions", kOpFConvert, true);
}

TEST_P(SelfChecks, CatchFaultyMatrices) {
  expect_driver_fault_caught("float16 cooperative matrices", kOpCooperativeMatrixMulAdd);
}

TEST_P(SelfChecks, CatchFaultyPackedArithmetic) {
  expect_driver_fault_caught("float16 packed multiply-adds", kOpExtInst, true);
}

TEST_P(SelfChecks, CatchFaultyInt8DotProducts) { expect_driver_fault_caught("int8 dot products", kOpSDot); }

TEST_P(SelfChecks, CatchFaultsInTheUnitsThatOnlyEmulationHas) {
  struct Fault {
    target::MatrixUnit unit;
    std::string right;
    std::string wrong;
  };
  const std::vector<Fault> faults{
      {unit_named("float16 dot products"), "fma(x.y, y.y", "fma(x.y, y.x"},
      {unit_named("float16 widening multiply-adds"), "fma(x.x, y.x, sum)", "sum"},
      {unit_named("float16 mma"), "return c[r]", "return c[1 - r]"},
      {unit_named("int8 mma"), "return c[r]", "return c[1 - r]"},
      {cooperative_unit({8, 16, 16}, 16), "b.words[word])", "b.words[0])"},
      {cooperative_unit({16, 16, 16}, 32, int8), "b.words[word])", "b.words[0])"}};
  device_ = vk::Instance({.cache_folder = folder_.path()}).device();
  for (const auto& [real, right, wrong] : faults) {
    SCOPED_TRACE(real.name);
    target::DeviceFacts claimed = runtime::facts_of(device_);
    claimed.matrix_units = target::universal_units();
    target::MatrixUnit& unit = claimed.matrix_units.emplace_back(emulated(real));
    EXPECT_EQ(runtime::checked_facts(device_, claimed).matrix_units.back(), unit);

    std::string helpers(unit.helpers);
    unit.helpers = helpers.replace(helpers.find(right), right.size(), wrong);
    if (unit.kind == target::UnitKind::per_invocation) prefer(unit.name, "matmul 8x8x1 4x4x2 1 lean");
    expect_caught(std::string(unit.name), claimed);
  }
}

TEST_P(SelfChecks, CatchAFaultyLoadThatOnlyAttentionUses) {
  device_ = vk::Instance({.cache_folder = folder_.path()}).device();
  target::DeviceFacts claimed = runtime::facts_of(device_);
  claimed.matrix_units = target::universal_units();
  target::MatrixUnit& unit = claimed.matrix_units.emplace_back(emulated(cooperative_unit({8, 16, 16}, 16)));
  const std::string_view right = "floats[(at) + OWN_ROW(cell)]";
  std::string helpers(unit.helpers);
  unit.helpers = helpers.replace(helpers.find(right), right.size(), "floats[at]");
  EXPECT_EQ(runtime::checked_facts(device_, claimed).matrix_units, target::universal_units());
}

TEST_P(SelfChecks, RunOnceAndKeepTheirVerdictsInTheCache) {
  if (!is_claimed("subgroup shuffles")) GTEST_SKIP() << "the device has no shuffles";
  open_with_broken(kOpGroupNonUniformShuffleXor);
  EXPECT_FALSE(runtime::facts_of(device_).features.subgroup_shuffle);
  open_with_broken(kOpGroupNonUniformShuffleXor);
  const int64_t submissions = stat("submissions", device_);
  CaptureStderr();
  EXPECT_FALSE(runtime::facts_of(device_).features.subgroup_shuffle);
  EXPECT_EQ(GetCapturedStderr(), "");
  EXPECT_EQ(stat("submissions", device_), submissions);
}

TEST_P(SelfChecks, AreAssumedToPassIfTheSettingSaysSo) {
  if (!is_claimed("subgroup shuffles")) GTEST_SKIP() << "the device has no shuffles";
  open_with_broken(kOpGroupNonUniformShuffleXor);
  {
    const ScopedVariable setting("PUMICE_SKIP_CHECKS", "1");
    EXPECT_TRUE(runtime::facts_of(device_).features.subgroup_shuffle);
  }
  EXPECT_FALSE(runtime::facts_of(device_).features.subgroup_shuffle) << "an assumption is no verdict";
}

INSTANTIATE_TEST_SUITE_P(, SelfChecks, ::testing::Values(Mode{"fp16", false, true}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace pumice::testing
