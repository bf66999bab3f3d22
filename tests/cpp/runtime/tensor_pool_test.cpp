#include "runtime/tensor_pool.hpp"

#include "gpu_test.hpp"

namespace pumice::testing {
namespace {

class TensorPools : public GpuTest {
 protected:
  DeviceTensor allocate(int64_t kilobytes) {
    return pool.allocate(ElementType::uint8, {kilobytes << 10}, runtime::Lifetime::unlimited);
  }

  runtime::TensorPool pool{device()};
};

TEST_F(TensorPools, KeepTheNewestIdleBuffersUpToTheBytesInUse) {
  const DeviceTensor busy = allocate(40);
  const std::weak_ptr<const vk::Buffer> oldest = allocate(30).memory->buffer;
  const std::weak_ptr<const vk::Buffer> newer = allocate(12).memory->buffer;
  EXPECT_FALSE(oldest.expired());

  const DeviceTensor other = allocate(1);
  EXPECT_TRUE(oldest.expired());
  ASSERT_FALSE(newer.expired());
  const DeviceTensor again = allocate(12);
  EXPECT_EQ(again.memory->buffer, newer.lock());
}

TEST_F(TensorPools, KeepNoOtherBufferIfNoneIsInUse) {
  const std::weak_ptr<const vk::Buffer> first = allocate(1).memory->buffer;
  allocate(3);
  EXPECT_TRUE(first.expired());
}

}  // namespace
}  // namespace pumice::testing
