// Runs a GLSL kernel of your own: y = a * x + y.
#include <pumice/vk.hpp>

#include <cstdio>

constexpr const char* kAxpy = R"(#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
layout(push_constant) uniform Push { float a; };
void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i < y.length()) y[i] += a * x[i];
})";

int main() try {
  namespace vk = pumice::vk;
  std::vector<float> x{1, 2, 3, 4};
  std::vector<float> y{10, 20, 30, 40};
  const float a = 0.5F;

  const vk::Device device = vk::Device::shared();
  const vk::Buffer device_x(device, sizeof(float) * x.size());
  const vk::Buffer device_y(device, sizeof(float) * y.size());
  vk::Stream& stream = device.stream();
  stream.upload(device_x.range(), std::as_bytes(std::span(x)));
  stream.upload(device_y.range(), std::as_bytes(std::span(y)));
  stream.dispatch({.pipeline = device.pipeline({.glsl = kAxpy}),
                   .buffers = {vk::read(device_x.range()), vk::write(device_y.range())},
                   .push = std::as_bytes(std::span(&a, 1))});
  stream.download(device_y.range(), std::as_writable_bytes(std::span(y)));

  std::printf("%s: %g %g %g %g\n", device.capabilities().name.c_str(), y[0], y[1], y[2], y[3]);
  return y == std::vector<float>{10.5, 21, 31.5, 42} ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
