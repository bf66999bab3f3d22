// A driver that fails.
#include <future>
#include <set>

#include "runtime/looping_model.hpp"
#include "vk/bridge.hpp"
#include "vk/context.hpp"
#include "vk/spy.hpp"

namespace pumice::testing {
namespace {

using Faults = GpuTest;

/// The validation layer reports whatever is left when the device closes.
void survive_each_failed_call(const std::string& profile) {
  const CountingModel model;
  for (int number = 1;; ++number) {
    SCOPED_TRACE(number);
    Spy spy;
    spy.fail_call(number);
    int open_devices = 0;
    spy.CreateDevice.replacement = [&](auto... arguments) {
      ++open_devices;
      return spy.CreateDevice.real(arguments...);
    };
    spy.DestroyDevice.replacement = [&](auto... arguments) {
      --open_devices;
      spy.DestroyDevice.real(arguments...);
    };
    std::optional<Session> session;
    for (const int rows : {3, 3, 700}) {
      try {
        if (!session) session.emplace(model.load({.vulkan_device = spy.open({.profile = profile})}));
        model.expect_right_run(*session, rows, number);
      } catch (const DeviceError&) {
        EXPECT_TRUE(spy.has_failed_a_call());
      }
    }
    session.reset();
    EXPECT_EQ(open_devices, 0);
    if (spy.has_failed_a_call()) continue;
    EXPECT_GT(number, 30);
    return;
  }
}

TEST_F(Faults, AnyFailedCallGivesAnErrorOrTheRightAnswer) { survive_each_failed_call(""); }
TEST_F(Faults, SoItDoesWithoutOptionalFeatures) { survive_each_failed_call("floor"); }

TEST_F(Faults, AFailedCallInALoopGivesAnErrorAndTheNextRunIsRight) {
  std::optional<Spy> spy;
  std::optional<Session> session;
  for (int number = 1;; ++number) {
    SCOPED_TRACE(number);
    if (!session || session->stats().at("device_lost") != 0) {
      session.reset();
      session.emplace(LoopingModel::load({.vulkan_device = spy.emplace().open()}));
      LoopingModel::expect_right_run(*session, 3, 0);
    }
    spy.value().fail_call(number);
    try {
      LoopingModel::expect_right_run(*session, 3, number);
    } catch (const DeviceError&) {
      EXPECT_TRUE(spy.value().has_failed_a_call());
    }
    if (!spy.value().has_failed_a_call()) {
      EXPECT_GT(number, 10);
      spy.value().fail_call(INT32_MAX);
      return;
    }
    if (session->stats().at("device_lost") == 0) LoopingModel::expect_right_run(*session, 3, -number);
  }
}

TEST_F(Faults, APipelineThatFailsIsBuiltInASimplerForm) {
  Spy spy;
  const CountingModel model;
  Session session = model.load({.precision = Precision::fp16, .vulkan_device = spy.open()});
  std::atomic<int> failures = 1;
  spy.CreateComputePipelines.replacement = [&](auto... arguments) {
    return --failures >= 0 ? VK_ERROR_UNKNOWN : spy.CreateComputePipelines.real(arguments...);
  };
  model.expect_right_run(session, 5, 1);
  EXPECT_EQ(session.stats().at("simplified_programs"), 1);

  failures = INT32_MAX;
  Session other = model.load({.vulkan_device = spy.open()});
  EXPECT_FAILS(DeviceError, "pipeline", other.run(CountingModel::feeds(5, 1)));
}

void withhold(Spy& spy, VkMemoryPropertyFlags properties) {
  spy.GetPhysicalDeviceMemoryProperties.replacement = [&spy, properties](auto handle, auto* memory) {
    spy.GetPhysicalDeviceMemoryProperties.real(handle, memory);
    for (VkMemoryType& type : memory->memoryTypes) type.propertyFlags &= ~properties;
  };
}

TEST_F(Faults, MemoryNeedBeNeitherCoherentNorCached) {
  for (const auto property : {VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, VK_MEMORY_PROPERTY_HOST_CACHED_BIT}) {
    for (const char* profile : {"", "floor"}) {
      Spy spy;
      withhold(spy, property);
      const CountingModel model;
      Session session = model.load({.vulkan_device = spy.open({.profile = profile})});
      for (const int rows : {3, 3, 700}) model.expect_right_run(session, rows, 1);
      if (property == VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) {
        EXPECT_GE(spy.FlushMappedMemoryRanges.calls, 3);
        EXPECT_GE(spy.InvalidateMappedMemoryRanges.calls, 3);
      }
    }
  }
}

TEST_F(Faults, ASmallWindowOntoTheGpusMemoryIsLeftAlone) {
  if (device().capabilities().kind != vk::DeviceKind::software) GTEST_SKIP() << "it mocks lavapipe's heap";
  Spy spy;
  spy.GetPhysicalDeviceMemoryProperties.replacement = [](auto /*handle*/, auto* memory) {
    constexpr VkFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    constexpr VkFlags kMapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    *memory = {
        3, {{kLocal, 0}, {kMapped, 1}, {kLocal | kMapped, 2}}, 3, {{8ULL << 30}, {16ULL << 30}, {256 << 20}}};
  };
  spy.GetBufferMemoryRequirements.replacement = [&](auto handle, auto buffer, VkMemoryRequirements* needs) {
    spy.GetBufferMemoryRequirements.real(handle, buffer, needs);
    needs->memoryTypeBits = 0b111;
  };
  std::set<uint32_t> types;
  spy.AllocateMemory.replacement = [&](auto handle, const VkMemoryAllocateInfo* info, auto... rest) {
    VkMemoryAllocateInfo real = *info;
    types.insert(std::exchange(real.memoryTypeIndex, 0));
    return spy.AllocateMemory.real(handle, &real, rest...);
  };
  const CountingModel model;
  Session session = model.load({.vulkan_device = spy.open({.disabled_features = {"memory_budget"}})});
  for (const int rows : {3, 3, 700}) model.expect_right_run(session, rows, 1);
  EXPECT_EQ(types, (std::set<uint32_t>{0, 1}));
}

TEST_F(Faults, AGpuThatIsListedTwiceWorksAsEither) {
  Spy spy;
  spy.list_the_device_twice();
  const vk::Instance instance(spy.options());
  ASSERT_EQ(instance.devices().size(), 2);
  const CountingModel model;
  Session first = model.load({.vulkan_device = instance.device("0")});
  Session second = model.load({.vulkan_device = instance.device("1")});
  for (Session* session : {&first, &second, &first}) model.expect_right_run(*session, 3, 1);
}

TEST_F(Faults, AfterALossEveryThreadGetsAnErrorAndANewSessionWorks) {
  const TemporaryFolder folder;
  const ScopedVariable own_device("PUMICE_CACHE_DIR", folder.path());
  const CountingModel model;
  Session session = model.load();
  model.expect_right_run(session, 4, 0);
  std::vector<std::future<void>> threads(4);
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      while (true) model.expect_right_run(session, 4, 0);
    });
  }
  vk::detail::context_of(vk::Device::shared()).queue().fail_from_now_on(VK_ERROR_DEVICE_LOST);
  for (auto& thread : threads) EXPECT_FAILS(DeviceError, "the device was lost", thread.get());
  Session fresh = model.load();
  model.expect_right_run(fresh, 4, 0);
}

}  // namespace
}  // namespace pumice::testing
