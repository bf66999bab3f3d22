#include "vk/validation.hpp"

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "support/fail.hpp"

namespace pumice::vk::detail {

ValidationLog::~ValidationLog() {
  if (pending_.empty()) return;
  std::fprintf(stderr, "pumice: Vulkan validation failed:%s\n", pending_.c_str());
  std::abort();
}

void ValidationLog::report(std::string_view message) {
  constexpr size_t kEnoughToRead = 8000;
  const std::scoped_lock lock(mutex_);
  if (pending_.size() < kEnoughToRead) pending_.append("\n").append(message);
  has_pending_ = true;
  ++total_;
}

void ValidationLog::throw_pending() {
  const std::scoped_lock lock(mutex_);
  if (!has_pending_.exchange(false)) return;
  fail<InternalError>("Vulkan validation failed:{}", std::exchange(pending_, {}));
}

}  // namespace pumice::vk::detail
