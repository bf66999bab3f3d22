// What the compiler is told of a device, and that every tile of every table gives a valid shader.
#include "runtime/device_facts.hpp"

#ifdef PUMICE_HAS_SPIRV_TOOLS
#include <spirv-tools/libspirv.h>
#endif

#include "codegen/known_cases.hpp"
#include "plan/run_plan.hpp"
#include "runtime/kernels.hpp"
#include "schedule/attention_tiles.hpp"
#include "vk/glsl.hpp"
#include "vk/private_api.hpp"
#include "vk/reflection.hpp"

namespace pumice::target {
// NOLINTNEXTLINE(readability-identifier-naming, misc-use-internal-linkage): GoogleTest's name
void PrintTo(const MatrixUnit& unit, std::ostream* stream) { *stream << unit.name; }
}  // namespace pumice::target

namespace pumice::testing {
namespace {

using enum ElementType;

std::vector<std::string_view> unit_names(const target::DeviceFacts& facts) {
  const auto names = facts.matrix_units | std::views::transform(&target::MatrixUnit::name);
  return {names.begin(), names.end()};
}

vk::Capabilities nvidia() {
  vk::Capabilities device = vk::detail::capabilities_of_profile("amd");
  device.vendor = vk::Vendor::nvidia;
  device.family = vk::Family::nvidia;
  device.features.lane_layout = true;
  device.cooperative_matrices = {{float16, float32, 16, 16, 16}, {int8, int32, 16, 16, 32}};
  return device;
}

TEST(DeviceFacts, EachProfileHasTheMatrixUnitsOfItsGpus) {
  const auto best_of = [](const std::string& profile) {
    return runtime::expected_facts(vk::detail::capabilities_of_profile(profile)).matrix_units.front();
  };
  EXPECT_EQ(best_of("amd"), cooperative_unit({16, 16, 16}, 64));
  EXPECT_EQ(best_of("intel"), cooperative_unit({8, 16, 16}, 16));
  EXPECT_EQ(best_of("amd-rdna2").kind, target::UnitKind::per_invocation);
  EXPECT_TRUE(best_of("floor").is_universal());
  EXPECT_EQ(runtime::expected_facts(nvidia()).matrix_units.front().name, "float16 mma");
}

TEST(DeviceFacts, OnlyAFamilyWithFastEnoughMatrixUnitsSplitsFloat32) {
  ir::Graph graph;
  graph.outputs = {matmul(add_input(graph, {64, 64}), weight({64, 64}))};
  const auto splits = [&](std::string_view family, Precision precision) {
    const plan::Program program = plan::compile(graph, runtime::expected_facts(nvidia()),
                                                schedule::family_model(family), {.precision = precision});
    return contains(program.shaders.front().glsl, "SPLITS_FLOAT32 1");
  };
  EXPECT_TRUE(splits("nvidia-datacenter", Precision::model));
  EXPECT_FALSE(splits("nvidia-datacenter", Precision::fp16));
  EXPECT_FALSE(splits("nvidia", Precision::model) || splits("rdna3", Precision::model));
}

TEST(DeviceFacts, ShadersAskForRoundingToEvenWhereItIsNotTheDefault) {
  vk::Capabilities device = nvidia();
  device.features.round_to_even_float32 = true;
  EXPECT_FALSE(runtime::expected_facts(device).features.round_to_even);
  device.vendor = vk::Vendor::qualcomm;
  EXPECT_TRUE(runtime::expected_facts(device).features.round_to_even);
}

TEST(DeviceFacts, AnOlderShaderCompilerTakesAwayWhatItCannotCompile) {
  const target::DeviceFacts facts =
      runtime::expected_facts(nvidia(), {.has_spirv_intrinsics = false, .has_cooperative_matrix = false});
  EXPECT_EQ(unit_names(facts), unit_names({}));
  ir::Graph graph;
  graph.outputs = {matmul(relu(matmul(add_input(graph, {64, 64}), weight({64, 64}))), weight({64, 64}))};
  for (const plan::ShaderSource& shader :
       plan::compile(graph, facts, schedule::family_model("nvidia"), {.precision = Precision::fp16}).shaders)
    EXPECT_FALSE(contains(shader.glsl, "spirv_") || contains(shader.glsl, "coopmat"));
}

TEST(DeviceFacts, AProfilesProgramsServeOnlyDevicesThatTheySuit) {
  const auto serves = [](const std::string& profile, const vk::Capabilities& device) {
    return runtime::lowered_to(runtime::expected_facts(device),
                               runtime::expected_facts(vk::detail::capabilities_of_profile(profile)))
        .has_value();
  };
  const vk::Capabilities rdna2 = vk::detail::capabilities_of_profile("amd-rdna2");
  const vk::Capabilities rdna3 = vk::detail::capabilities_of_profile("amd");
  EXPECT_TRUE(serves("floor", rdna2) && serves("amd-rdna2", rdna2) && serves("amd", rdna3));
  vk::Capabilities with_bfloat16 = rdna3;
  with_bfloat16.cooperative_matrices.push_back({bfloat16, float32, 16, 16, 16});
  EXPECT_TRUE(serves("amd", with_bfloat16));
  EXPECT_FALSE(serves("amd", rdna2)) << "it lacks the matrix unit";
  EXPECT_FALSE(serves("intel", rdna3)) << "its matrix unit has another shape";
  EXPECT_FALSE(serves("amd-rdna2", rdna3) || serves("amd", nvidia())) << "a faster unit would go unused";
}

void expect_valid(const std::string& glsl) {
  const std::vector<uint32_t> words = vk::detail::compile_glsl(glsl, {1, 5}, "tile");
  if (contains(glsl, "SPV_KHR_bfloat16")) {
    constexpr uint32_t kTypeFloat = 22;
    std::vector<uint32_t> lengths;
    for (size_t i = 5; i < words.size(); i += words[i] >> 16U) {
      if ((words[i] & 0xffffU) == kTypeFloat && words[i + 2] == 16) lengths.push_back(words[i] >> 16U);
    }
    EXPECT_EQ(lengths, (std::vector<uint32_t>{3, 4}))
        << "float16 must come before bfloat16, which has an encoding";
  }
  EXPECT_EQ(vk::detail::reflect(words, "tile").foreign_capability, std::nullopt) << "no device would take it";
#ifdef PUMICE_HAS_SPIRV_TOOLS
  const std::unique_ptr<spv_context_t, decltype(&spvContextDestroy)> context(
      spvContextCreate(SPV_ENV_VULKAN_1_2), spvContextDestroy);
  // The validator is older than this extension.
  if (contains(glsl, "SPV_VALVE_mixed_float_dot_product")) return;
  spv_diagnostic diagnostic = nullptr;
  EXPECT_EQ(spvValidateBinary(context.get(), words.data(), words.size(), &diagnostic), SPV_SUCCESS)
      << diagnostic->error;
  spvDiagnosticDestroy(diagnostic);
#endif
}

/// Needs no device: the shaders are compiled and validated, but not run. The slow tests run them.
class TileTables : public ::testing::TestWithParam<target::MatrixUnit> {
 protected:
  /// For a graph whose last kernel is tiled. Tries every tile that any family has for the unit.
  void expect_valid_with(const Tensor& output,
                         std::vector<schedule::ListedTile> schedule::UnitModel::* table) {
    graph_.outputs = {output};
    target::DeviceFacts device = large_gpu({GetParam(), unit_named("int8 dot products")});
    device.limits.shared_bytes = 1 << 20;
    device.features.exact_float16_conversion = true;
    device.cores.registers_per_invocation = 1024;
    const target::CompileOptions options{
        .precision = GetParam().operand_type() == float16 ? Precision::fp16 : Precision::model};
    schedule::PerformanceModel model{.units = schedule::tiles_of_all_families()};
    std::ranges::stable_partition(model.units, [](const auto& unit) { return unit.unit == GetParam().name; });
    size_t trials = 1;
    for (size_t trial = 0; trial < std::min(trials, (model.units.front().*table).size()); ++trial) {
      model.tuning = std::make_shared<schedule::Tuning>(schedule::Tuning{.trial = trial});
      const plan::Program program = plan::compile(graph_, device, model, options);
      const plan::Dispatch& last = *plan::plan_run(program, {}, device).launches.back().dispatch;
      trials = last.tuning_tag.value().trials;
      if (last.tuning_tag->is_merge) break;
      ASSERT_TRUE(contains(last.label, GetParam().name)) << last.label;
      expect_valid(program.shaders[last.shader].glsl);
    }
  }

  static ElementType float_type() { return GetParam().format.operand == bfloat16 ? bfloat16 : float32; }

  ir::Graph graph_;
};

TEST_P(TileTables, GiveValidMatmuls) {
  const bool is_int8 = GetParam().format.operand == int8;
  const auto operand = [&](const Tensor& x) { return ir::converted(x, float_type()); };
  const Tensor a = add_input(graph_, {70, 300}, is_int8 ? int8 : float32);
  const Tensor b =
      is_int8 ? ir::constant(Value({300, 72}, std::vector<int8_t>(size_t{300} * 72, 3))) : weight({300, 72});
  expect_valid_with(matmul(operand(a), operand(b)), &schedule::UnitModel::matmul_tiles);
}

TEST_P(TileTables, GiveValidMatmulsWithAPrologue) {
  if (!GetParam().layout || GetParam().format.operand == int8) GTEST_SKIP() << "such a GEMV has no tiles";
  expect_valid_with(matmul(softmax(add_input(graph_, {1, 200}, float_type()), 1),
                           ir::converted(weight({200, 90}), float_type())),
                    &schedule::UnitModel::matmul_tiles);
}

TEST_P(TileTables, GiveValidAttention) {
  if (GetParam().format.operand == int8) GTEST_SKIP() << "attention multiplies floats";
  const Tensor x = add_input(graph_, {150, 40}, float_type());
  expect_valid_with(matmul(softmax(matmul(x, transposed(x)), 1), x), &schedule::UnitModel::attention_tiles);
}

TEST_P(TileTables, FitAttentionExactlyWhereItsSharedMemoryDoes) {
  const target::MatrixUnit& unit = GetParam();
  if (!unit.splits_float32 && unit.kind != target::UnitKind::cooperative)
    GTEST_SKIP() << "its count is only a bound";
  const Tensor x = add_input(graph_, {150, 80}, float_type());
  graph_.outputs = {matmul(softmax(matmul(x, transposed(x)), 1), x)};
  const passes::AttentionShape shape{150, 80, 80};
  const target::CompileOptions options{.precision = unit.operand_type() == float16 ? Precision::fp16
                                                                                   : Precision::model};
  target::DeviceFacts device = large_gpu({unit});
  device.limits.shared_bytes = 1 << 20;
  device.features.exact_float16_conversion = true;
  device.cores.registers_per_invocation = 1024;
  schedule::PerformanceModel model{.units = schedule::tiles_of_all_families()};
  std::ranges::stable_partition(model.units, [&](const auto& each) { return each.unit == unit.name; });
  for (const schedule::Tile& tile : fitting_attention_tiles(shape, unit, device, model)) {
    model.units.front().attention_tiles = {{tile}};
    const plan::Program program = plan::compile(graph_, device, model, options);
    const plan::Dispatch& last = *plan::plan_run(program, {}, device).launches.back().dispatch;
    SCOPED_TRACE(last.label);
    const std::vector<uint32_t> words =
        vk::detail::compile_glsl(program.shaders[last.shader].glsl, {1, 5}, "tile");
    target::DeviceFacts tight = device;
    tight.limits.shared_bytes = static_cast<int64_t>(vk::detail::reflect(words, "tile").shared_bytes);
    EXPECT_EQ(fitting_attention_tiles(shape, unit, tight, model).size(), 1);
    --tight.limits.shared_bytes;
    EXPECT_EQ(fitting_attention_tiles(shape, unit, tight, model).size(), 0);
  }
}

TEST(SplitAttentionTiles, ExistForCommonHeadsInEveryShapeOfMatrices) {
  const schedule::PerformanceModel model = schedule::family_model("nvidia-datacenter");
  const auto fits = [&](target::Mnk shape, int subgroup_size, int shared_kib, int64_t head) {
    target::DeviceFacts device = large_gpu();
    device.limits.shared_bytes = int64_t{shared_kib} << 10;
    return !fitting_attention_tiles({512, head, head}, cooperative_unit(shape, subgroup_size, float32),
                                    device, model)
                .empty();
  };
  for (const int64_t head : {64, 80, 128}) {
    SCOPED_TRACE(head);
    EXPECT_TRUE(fits({16, 16, 16}, 32, 32, head));
    EXPECT_TRUE(fits({16, 16, 16}, 64, 48, head));
    EXPECT_TRUE(fits({8, 16, 16}, 16, 32, head));
    EXPECT_EQ(fits({8, 8, 8}, 32, 32, head), head < 128) << "its shortest step has 32 keys";
  }
}

TEST_P(TileTables, GiveAValidSelfCheck) {
  expect_valid(codegen::known_case_of(GetParam(), {.exact_float16_conversion = true}).glsl);
}

/// Every row of the table, and the open one in the shapes of AMD, Intel and Apple.
std::vector<target::MatrixUnit> all_units() {
  std::vector units{cooperative_unit({16, 16, 16}, 64), cooperative_unit({8, 16, 16}, 16),
                    cooperative_unit({8, 8, 8}), cooperative_unit({16, 16, 16}, 32, bfloat16),
                    cooperative_unit({16, 16, 16}, 32, float32)};
  std::ranges::copy_if(target::matrix_units(), std::back_inserter(units),
                       [](const auto& unit) { return unit.shape.volume() > 0; });
  return units;
}

INSTANTIATE_TEST_SUITE_P(, TileTables, ::testing::ValuesIn(all_units()));

}  // namespace
}  // namespace pumice::testing
