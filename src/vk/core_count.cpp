#include "vk/core_count.hpp"

#include <algorithm>
#include <charconv>
#include <span>

namespace pumice::vk::detail {
namespace {

/// The first row whose fragment is in the device's name applies. One name often covers chips with some cores
/// disabled, so a count may be off by a quarter, which is close enough to size a dispatch.
struct Product {
  std::string_view fragment;
  uint32_t cores;
};

// clang-format off
/// Mesa's names end in the chip's code, which is the fallback. Intel's own driver gives only the product.
constexpr auto kIntel = std::to_array<Product>({
    {"A310", 6}, {"A350", 6}, {"A370", 8}, {"A380", 8}, {"Pro A30", 8}, {"Pro A40", 8}, {"Pro A50", 8},
    {"A530", 12}, {"A550", 16}, {"A570", 16}, {"Pro A60", 16}, {"A580", 24}, {"A730", 24}, {"A750", 28},
    {"A770", 32}, {"B570", 18}, {"B580", 20}, {"Pro B50", 16}, {"Pro B60", 20}, {"Pro B70", 32},
    {"130V", 7}, {"140V", 8}, {"130T", 7}, {"140T", 8}, {"B370", 10}, {"B390", 12},
    {"(DG2", 16}, {"(BMG", 20}, {"(LNL", 8}, {"Arc(", 8}, {"Iris", 6}, {"(MTL", 4}, {"(ARL", 4}, {"(PTL", 4},
    {"TGL GT2", 6}, {"HD Graphics", 3},
});

constexpr auto kApple = std::to_array<Product>({
    {" Ultra", 64}, {" Max", 32}, {"Apple A", 5}, {" Pro", 16}, {"Apple M1", 8}, {"Apple M", 10},
});

constexpr auto kAdreno = std::to_array<Product>({
    {" 61", 1}, {" 62", 1}, {" 63", 2}, {" 64", 2}, {" 65", 3}, {" 66", 3}, {" 68", 4}, {" 69", 4},
    {" 730", 4}, {" 735", 4}, {" 740", 6}, {" 750", 6}, {" 830", 6}, {" 840", 6}, {"X1-4", 3}, {"X1-8", 6},
});
// clang-format on

uint32_t look_up(std::span<const Product> products, std::string_view name) {
  const auto found = std::ranges::find_if(products, [&](const Product& product) {
    return name.find(product.fragment) != std::string_view::npos;
  });
  return found != products.end() ? found->cores : 0;
}

/// The count is part of the name, as in "Mali-G610 MC4".
uint32_t mali_cores(std::string_view name) {
  uint32_t cores = 0;
  for (const std::string_view prefix : {" MC", " MP"}) {
    if (const size_t at = name.find(prefix); at != std::string_view::npos)
      std::from_chars(name.data() + at + prefix.size(), name.data() + name.size(), cores);
  }
  return cores;
}

}  // namespace

uint32_t estimated_cores(Family family, std::string_view name) {
  switch (family) {
    case Family::intel_xe:
    case Family::intel_xe2: return look_up(kIntel, name);
    case Family::apple: return look_up(kApple, name);
    case Family::adreno: return look_up(kAdreno, name);
    case Family::mali: return mali_cores(name);
    default: return 0;
  }
}

}  // namespace pumice::vk::detail
