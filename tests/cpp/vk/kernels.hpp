// Small kernels and transfers that the tests of the runtime share.
#pragma once

#include <algorithm>
#include <numeric>

#include "gpu_test.hpp"

namespace pumice::testing {

using Words = std::vector<uint32_t>;

inline std::string shader(std::string_view declarations, std::string_view body = "") {
  return std::string("#version 450\n").append(declarations).append("\nvoid main() {").append(body) + "}";
}

/// y = 3 x + addend, element by element. Steps of it do not commute.
inline const std::string kStep = shader(
    R"(layout(local_size_x = 64) in;
       layout(binding = 0) readonly buffer X { uint x[]; };
       layout(binding = 1) writeonly buffer Y { uint y[]; };
       layout(push_constant) uniform Push { uint addend; };)",
    "for (uint i = gl_LocalInvocationID.x; i < y.length(); i += 64) y[i] = 3 * x[i] + addend;");

/// y = the first word of the parameters.
inline const std::string kBroadcast = shader(
    R"(layout(binding = 0) writeonly buffer Y { uint y[]; };
       layout(binding = 1) uniform Parameters { uint word; };)",
    "for (uint i = 0; i < y.length(); ++i) y[i] = word;");

/// A multiple of every device's alignments.
constexpr uint64_t kSlot = 256;
constexpr size_t kSlotWords = kSlot / sizeof(uint32_t);

inline vk::BufferRange slot(const vk::Buffer& buffer, uint64_t index, uint64_t count = 1) {
  return buffer.range(index * kSlot, count * kSlot);
}

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

inline Words counting(size_t count, uint32_t first = 0) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

inline Words stepped(Words words, uint32_t addend) {
  for (uint32_t& word : words) word = (3 * word) + addend;
  return words;
}

/// On a Recording or a Stream.
template <class Commands>
void step(Commands& commands, const vk::Pipeline& pipeline, vk::BufferRange x, vk::BufferRange y,
          uint32_t addend = 1, double cost = 0) {
  commands.dispatch(
      {.pipeline = pipeline, .buffers = {vk::read(x), vk::write(y)}, .push = bytes_of(addend), .cost = cost});
}

inline void upload(const vk::Device& device, vk::BufferRange range, const Words& words) {
  device.stream().upload(range, std::as_bytes(std::span(words)));
  device.stream().flush();
}

inline Words download(const vk::Device& device, vk::BufferRange range) {
  Words words(range.size() / sizeof(uint32_t));
  device.stream().download(range, std::as_writable_bytes(std::span(words)));
  return words;
}

inline vk::Device open(vk::Options options) {
  options.profile = options.profile.value_or("");
  const vk::Instance instance(options);
  return instance.device(std::to_string(instance.find()));
}

/// Runs a test with all that the device offers, and on the floor: staged, and without push descriptors.
class ProfileTest : public GpuTest, public ::testing::WithParamInterface<std::string> {
 protected:
  void TearDown() override { EXPECT_EQ(stat("validation_messages", gpu), 0); }

  const vk::Device gpu = open({.profile = GetParam()});
  const vk::Pipeline step_kernel = gpu.pipeline({.glsl = kStep, .name = "step"});
};

#define PUMICE_ON_BOTH_PROFILES(Suite)                              \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values("", "floor"), \
                           [](const auto& info) { return info.param.empty() ? "native" : info.param; })

}  // namespace pumice::testing
