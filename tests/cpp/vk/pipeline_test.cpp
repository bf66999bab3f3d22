#include <condition_variable>
#include <fstream>
#include <pumice/value.hpp>
#include <thread>

#include "vk/glsl.hpp"
#include "vk/kernels.hpp"
#include "vk/pipelines.hpp"
#include "vk/spy.hpp"

namespace pumice::testing {
namespace {

using Pipelines = GpuTest;
using vk::detail::compile_glsl;
using vk::detail::reflect;

vk::detail::ShaderInterface reflected(std::string_view declarations, std::string_view body = "") {
  return reflect(compile_glsl(shader(declarations, body), {1, 5}, "test"), "test");
}

void expect_step_works(const vk::Device& gpu, const vk::PipelineSource& source = {.glsl = kStep}) {
  const vk::Buffer buffer(gpu, kSlot);
  upload(gpu, buffer.range(), counting(kSlotWords));
  step(gpu.stream(), gpu.pipeline(source), buffer.range(), buffer.range());
  EXPECT_EQ(download(gpu, buffer.range()), stepped(counting(kSlotWords), 1));
}

TEST(Reflection, ReadsBindingsSizesAndStores) {
  const auto needs = reflected(
      R"(layout(local_size_x = 8, local_size_y = 2) in;
         layout(binding = 0) buffer A { float a[]; };
         layout(binding = 1) buffer B { vec4 b[]; };
         layout(binding = 1) buffer AlsoB { float also_b[]; };
         layout(binding = 2) buffer C { uint c; };
         layout(binding = 3) buffer Unused { uint unused; };
         layout(binding = 4) uniform Parameters { float sizes[3]; mat3 m; };
         layout(push_constant) uniform Push { uint n; vec3 v; };
         shared vec2 tile[4][5];
         void halve(inout float x) { x /= 2; })",
      "tile[0][0].x = a[n] + sizes[0]; halve(also_b[0]); atomicAdd(c, 1);");
  EXPECT_EQ(needs.storage_buffers, 4);
  EXPECT_EQ(needs.written_buffers, 0b0110);
  EXPECT_EQ(needs.parameter_bytes, (3 * 16) + (3 * 16));
  EXPECT_EQ(needs.push_bytes, 16 + 12);
  EXPECT_EQ(needs.shared_bytes, 8 * 4 * 5);
  EXPECT_EQ(needs.group_size, (std::array<uint64_t, 3>{8, 2, 1}));
}

TEST(Reflection, RefusesOtherWaysOfBinding) {
  EXPECT_FAILS(ArgumentError, "set 0", reflected("layout(set = 1, binding = 0) buffer A { float a; };"));
  EXPECT_FAILS(ArgumentError, "no images", reflected("layout(binding = 0) uniform sampler2D image;"));
  EXPECT_FAILS(ArgumentError, "arrays", reflected("layout(binding = 0) buffer A { float a; } many[2];"));
  EXPECT_FAILS(
      ArgumentError, "must be at binding 2",
      reflected("layout(binding = 0) uniform P { int p; }; layout(binding = 1) buffer A { int a; };"));
}

TEST(Reflection, RefusesEveryTruncation) {
  const Words words = compile_glsl(kStep, {1, 3}, "step");
  for (size_t size = 0; size < words.size(); ++size) {
    EXPECT_THROW(reflect(std::span(words).first(size), "step"), ArgumentError) << size;
  }
}

TEST_F(Pipelines, ComeFromGlslOrSpirv) {
  expect_step_works(device(), {.spirv = compile_glsl(kStep, {1, 3}, "step")});
  EXPECT_FAILS(ArgumentError, "either GLSL or SPIR-V", device().pipeline({}));
  EXPECT_FAILS(ArgumentError, "not SPIR-V", device().pipeline({.spirv = counting(20)}));
  const vk::PipelineSource typo{.glsl = shader("", "missing = 1;"), .name = "typo"};
  EXPECT_FAILS(ArgumentError, "'typo' does not compile:\nERROR: 0:3: 'missing'", device().pipeline(typo));
}

TEST_F(Pipelines, BeyondTheProfileAreRefused) {
  const vk::Device floor = open({.profile = "floor"});
  const auto build = [&](std::string_view declarations, std::string_view body = "") {
    return floor.pipeline({.glsl = shader(declarations, body)});
  };
  EXPECT_NO_THROW(build(R"(layout(local_size_x = 128) in; shared float s[4096];
                           layout(binding = 7) buffer A { float a; };
                           layout(push_constant) uniform P { float p[32]; };)"));
  EXPECT_FAILS(UnsupportedError, "count of 9", build("layout(binding = 8) buffer A { float a; };"));
  EXPECT_FAILS(UnsupportedError, "size of 132", build("layout(push_constant) uniform P { float p[33]; };"));
  EXPECT_FAILS(UnsupportedError, "size of 16388", build("shared float s[4097];"));
  EXPECT_FAILS(UnsupportedError, "size of 16400", build("layout(binding = 0) uniform P { vec4 p[1025]; };"));
  EXPECT_FAILS(UnsupportedError, "size of 256", build("layout(local_size_x = 16, local_size_y = 16) in;"));
  EXPECT_FAILS(UnsupportedError, "depth of 65", build("layout(local_size_z = 65) in;"));
  EXPECT_FAILS(UnsupportedError, "feature float64", build("", "double x = 1;"));
  EXPECT_FAILS(UnsupportedError, "feature subgroup_arithmetic",
               build("#extension GL_KHR_shader_subgroup_arithmetic : require", "int x = subgroupAdd(1);"));
  EXPECT_FAILS(UnsupportedError, "SPIR-V 1.5", floor.pipeline({.spirv = compile_glsl(kStep, {1, 5}, "")}));
  EXPECT_FAILS(UnsupportedError, "subgroup_size_control",
               floor.pipeline({.glsl = kStep, .full_subgroups = true}));
}

TEST_F(Pipelines, ThatNeedAFeatureWhichIsNeverEnabledAreRefused) {
  const auto build = [&](std::string_view declarations, std::string_view body) {
    return device().pipeline({.glsl = shader(declarations, body)});
  };
  EXPECT_FAILS(
      UnsupportedError, "capability 6033",
      build("#extension GL_EXT_shader_atomic_float : require\nlayout(binding = 0) buffer A { float a; };",
            "atomicAdd(a, 1.0);"));
  EXPECT_FAILS(UnsupportedError, "capability 4435",
               build("#extension GL_EXT_shader_16bit_storage : require\nlayout(push_constant) uniform P { "
                     "float16_t p; };",
                     "float x = float(p);"));
}

TEST_F(Pipelines, GetTheSubgroupSizeTheyAskFor) {
  const vk::Device gpu = open({});
  const vk::Capabilities& offered = gpu.capabilities();
  if (!offered.features.subgroup_size_control) GTEST_SKIP() << "the device has no subgroup size control";
  const std::string source = shader(R"(#extension GL_KHR_shader_subgroup_basic : require
                                       layout(local_size_x = 128) in;
                                       layout(binding = 0) buffer Y { uint y; };)",
                                    "if (gl_LocalInvocationIndex == 0) y = gl_SubgroupSize;");
  const vk::Buffer result(gpu, 4);
  for (uint32_t size = offered.min_subgroup_size; size <= offered.max_subgroup_size; size *= 2) {
    gpu.stream().dispatch(
        {.pipeline = gpu.pipeline({.glsl = source, .subgroup_size = size, .full_subgroups = true}),
         .buffers = {vk::write(result.range())}});
    EXPECT_EQ(download(gpu, result.range()), Words{size});
  }
  EXPECT_FAILS(UnsupportedError, "power of two", gpu.pipeline({.glsl = source, .subgroup_size = 256}));
  EXPECT_FAILS(UnsupportedError, "width of 1", gpu.pipeline({.glsl = shader(""), .full_subgroups = true}));
}

TEST_F(Pipelines, MultiplyCooperativeMatricesOfAListedShape) {
  const vk::Device gpu = open({});
  const vk::Capabilities& offered = gpu.capabilities();
  if (!offered.features.cooperative_matrix) GTEST_SKIP() << "the device has no cooperative matrices";
  const auto [operand, accumulator, m, n, k] =
      *std::ranges::find(offered.cooperative_matrices, ElementType::float16, &vk::CooperativeMatrix::operand);
  const std::string source = shader(
      R"(#extension GL_KHR_cooperative_matrix : require
         #extension GL_KHR_memory_scope_semantics : require
         #extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
         layout(binding = 0) buffer Y { float y[]; };
         layout(local_size_x = )" +
          std::to_string(offered.subgroup_size) + ") in; const int M = " + std::to_string(m) +
          ", N = " + std::to_string(n) + ", K = " + std::to_string(k) + ";",
      R"(coopMatStore(coopMatMulAdd(coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>(2.0),
                                    coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>(3.0),
                                    coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>(1.0)),
                      y, 0, N, gl_CooperativeMatrixLayoutRowMajor);)");
  EXPECT_FAILS(ArgumentError, "use_vulkan_memory_model", gpu.pipeline({.glsl = source}));
  const vk::Pipeline product = gpu.pipeline({.glsl = source + "\n#pragma use_vulkan_memory_model\n"});
  const vk::Buffer result(gpu, sizeof(float) * m * n);
  EXPECT_FAILS(ArgumentError, "marked as read",
               gpu.stream().dispatch({.pipeline = product, .buffers = {vk::read(result.range())}}));
  gpu.stream().dispatch({.pipeline = product, .buffers = {vk::write(result.range())}});
  EXPECT_EQ(download(gpu, result.range()), Words(m * n, std::bit_cast<uint32_t>((6.0F * k) + 1)));
}

TEST_F(Pipelines, ShadersAndLayoutsAreCachedAndTrimmed) {
  const vk::Device gpu = open({.cache_folder = ""});
  const std::string two_buffers = "layout(binding = 1) buffer B { int b; };";
  const vk::Pipeline kept = gpu.pipeline({.glsl = kStep});
  EXPECT_EQ(gpu.pipeline({.glsl = kStep, .name = "another name"}).handle(), kept.handle());
  EXPECT_NE(gpu.pipeline({.glsl = kStep + " "}).handle(), kept.handle());
  (void)gpu.pipeline({.glsl = shader(two_buffers)});
  auto stats = gpu.stats();
  EXPECT_EQ(stats["pipelines_created"], 3);
  EXPECT_EQ(stats["pipeline_hits"], 1);
  EXPECT_EQ(stats["shaders_compiled"], 3);
  EXPECT_EQ(stats["pipeline_layouts_created"], 2);
  EXPECT_EQ(stats["pipeline_layout_hits"], 1);
  EXPECT_EQ(stats["set_layouts_created"], 1);
  EXPECT_EQ(stats["set_layout_hits"], 1);

  if (gpu.capabilities().features.subgroup_size_control) {
    (void)gpu.pipeline({.glsl = kStep, .full_subgroups = true});
    EXPECT_EQ(stat("shader_hits", gpu), 1);
  }
  gpu.trim();
  EXPECT_EQ(gpu.pipeline({.glsl = kStep}).handle(), kept.handle());
  (void)gpu.pipeline({.glsl = shader(two_buffers)});
  EXPECT_EQ(stat("shaders_compiled", gpu), 4);
}

TEST_F(Pipelines, ThatNobodyHoldsDoNotPileUp) {
  const vk::Device gpu = vk::Instance({.cache_folder = ""}).device();
  std::vector<vk::PipelineSource> sources;
  for (int i = 0; i < 1025; ++i) sources.push_back({.glsl = shader("// " + std::to_string(i))});
  (void)gpu.pipelines(sources);
  const vk::Pipeline held = gpu.pipeline({.glsl = kStep});
  EXPECT_EQ(gpu.pipeline({.glsl = kStep}).handle(), held.handle());
  (void)gpu.pipeline(sources.front());
  EXPECT_EQ(stat("pipelines_created", gpu), 1027);
}

TEST_F(Pipelines, AreBuiltInParallel) {
  if (std::thread::hardware_concurrency() < 2) GTEST_SKIP() << "there is one core";
  Spy spy;
  const vk::Device gpu = spy.open();
  std::mutex mutex;
  std::condition_variable arrival;
  int arrived = 0;
  spy.CreateComputePipelines.replacement = [&](auto... arguments) {
    std::unique_lock lock(mutex);
    ++arrived;
    arrival.notify_all();
    // The limit only keeps a failure from hanging.
    EXPECT_TRUE(arrival.wait_for(lock, std::chrono::minutes(1), [&] { return arrived >= 2; }));
    return spy.CreateComputePipelines.real(arguments...);
  };
  const std::vector<vk::PipelineSource> sources{{.glsl = kStep}, {.glsl = kBroadcast}, {.glsl = kStep}};
  const std::vector<vk::Pipeline> built = gpu.pipelines(sources);
  EXPECT_EQ(arrived, 2);
  EXPECT_EQ(built[0].handle(), built[2].handle());
  EXPECT_EQ(built[1].handle(), gpu.pipeline(sources[1]).handle());
}

TEST_F(Pipelines, AFailedBuildIsReportedAndNotRemembered) {
  Spy spy;
  const vk::Device gpu = spy.open();
  for (const VkResult result : {VK_ERROR_UNKNOWN, VK_SUCCESS}) {
    spy.CreateComputePipelines.replacement = [=](auto...) { return result; };
    EXPECT_FAILS(DeviceError, "build the pipeline 'step'", gpu.pipeline({.glsl = kStep, .name = "step"}));
  }
  spy.CreateComputePipelines.replacement = nullptr;
  expect_step_works(gpu);
}

class PersistentPipelines : public GpuTest {
 protected:
  /// On a fresh device: how many shaders were compiled, and how many pipelines got the driver's data.
  std::pair<int64_t, int64_t> run(const std::string& profile = "") {
    int64_t given_data = 0;
    spy.CreatePipelineCache.replacement = [&](VkDevice handle, const auto* info, auto... rest) {
      given_data += info->initialDataSize > 0 ? 1 : 0;
      return spy.CreatePipelineCache.real(handle, info, rest...);
    };
    const vk::Device gpu = spy.open({.profile = profile, .cache_folder = folder.path()});
    expect_step_works(gpu);
    EXPECT_EQ(stat("shaders_loaded", gpu), 1 - stat("shaders_compiled", gpu));
    EXPECT_EQ(stat("pipelines_loaded", gpu), given_data);
    return {stat("shaders_compiled", gpu), given_data};
  }

  static constexpr std::pair<int64_t, int64_t> kCold{1, 0};
  static constexpr std::pair<int64_t, int64_t> kWarm{0, 1};
  TemporaryFolder folder;
  Spy spy;
};

TEST_F(PersistentPipelines, AreKeyedByTargetAndDriver) {
  EXPECT_FALSE(vk::detail::is_cache_warm(folder.path()));
  EXPECT_EQ(run(), kCold);
  EXPECT_TRUE(vk::detail::is_cache_warm(folder.path()));
  EXPECT_EQ(run(), kWarm);
  EXPECT_EQ(run("floor"), kCold);

  spy.GetPhysicalDeviceProperties.replacement = [&](VkPhysicalDevice handle,
                                                    VkPhysicalDeviceProperties* out) {
    spy.GetPhysicalDeviceProperties.real(handle, out);
    ++out->driverVersion;
  };
  EXPECT_EQ(run(), (std::pair<int64_t, int64_t>{0, 0}));
}

TEST_F(PersistentPipelines, DamagedFilesAreReplaced) {
  run();
  for (const auto& file : std::filesystem::directory_iterator(folder.path())) {
    std::fstream(file.path(), std::ios::in | std::ios::out).seekp(-3, std::ios::end) << "bad";
  }
  EXPECT_EQ(run(), kCold);
  EXPECT_EQ(run(), kWarm);
}

}  // namespace
}  // namespace pumice::testing
