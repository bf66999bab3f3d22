// describe FOLDER TYPE...
//
// Writes the first device's answers to FOLDER as raw structures, from which stand_in.cpp repeats them. Each
// TYPE is the VkStructureType of a structure of features or properties. aarch64 and x86-64 lay these out
// alike.
#include <algorithm>
#include <array>
#include <span>

#include "first_device.hpp"

#define ASK(name) FIND(device.get_address, device.instance, name)

namespace {

template <class Item>
void write(const std::string& path, const std::vector<Item>& items) {
  std::ofstream file(path);
  file.write(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item));
  require(file.flush().good(), "write " + path);
}

/// What follows sType and pNext. Its size is unknown here, so it ends at the last word that is not zero.
std::vector<uint64_t> body_of_structure(const FirstDevice& device, VkStructureType type) {
  struct {
    VkBaseOutStructure header;
    std::array<uint64_t, 1024> body;
  } structure{.header = {.sType = type}};
  // A driver passes over a structure that does not belong in the chain.
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &structure};
  ASK(GetPhysicalDeviceFeatures2)(device.physical, &features);
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &structure};
  ASK(GetPhysicalDeviceProperties2)(device.physical, &properties);
  std::vector<uint64_t> body(structure.body.begin(), structure.body.end());
  while (!body.empty() && body.back() == 0) body.pop_back();
  return body;
}

template <class Answer>
std::vector<Answer> answer_of(void (*query)(VkPhysicalDevice, Answer*), VkPhysicalDevice physical) {
  std::vector<Answer> answer(1);
  query(physical, answer.data());
  return answer;
}

}  // namespace

int main(int argc, char** argv) {
  require(argc > 1, "run without a folder");
  const std::string folder = std::string(argv[1]) + "/";
  const FirstDevice device;
  write(folder + "properties", answer_of(ASK(GetPhysicalDeviceProperties), device.physical));
  write(folder + "features", answer_of(ASK(GetPhysicalDeviceFeatures), device.physical));
  write(folder + "memory", answer_of(ASK(GetPhysicalDeviceMemoryProperties), device.physical));
  write(folder + "queues",
        enumerate(VkQueueFamilyProperties{}, ASK(GetPhysicalDeviceQueueFamilyProperties), device.physical));
  const auto extensions =
      enumerate(VkExtensionProperties{}, ASK(EnumerateDeviceExtensionProperties), device.physical, nullptr);
  write(folder + "extensions", extensions);
  if (std::ranges::count(extensions, std::string(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME),
                         &VkExtensionProperties::extensionName) > 0) {
    const VkCooperativeMatrixPropertiesKHR blank{.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR,
                                                 .scope = VK_SCOPE_DEVICE_KHR};
    write(folder + "matrices",
          enumerate(blank, ASK(GetPhysicalDeviceCooperativeMatrixPropertiesKHR), device.physical));
  }
  for (const char* type : std::span(argv + 2, argc - 2))
    write(folder + type, body_of_structure(device, static_cast<VkStructureType>(std::stoi(type))));
}
