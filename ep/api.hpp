// ONNX Runtime's C API with exceptions in place of statuses, and the reverse.
#pragma once

#include <onnxruntime_c_api.h>

#include <functional>
#include <memory>
#include <vector>

namespace pumice::ep {

/// That of ONNX Runtime 1.24. Nothing later is used, whichever headers this is built with.
inline constexpr uint32_t kApiVersion = 24;
inline constexpr const char* kProviderName = "PumiceExecutionProvider";

/// A cheap value.
class Api {
 public:
  explicit Api(const OrtApi& functions) : functions_(&functions) {}

  const OrtApi* operator->() const { return functions_; }
  [[nodiscard]] const OrtEpApi& ep() const { return *functions_->GetEpApi(); }

  /// Releases the status, and throws Error if it is one.
  void check(OrtStatus* status) const;
  /// For each function that ONNX Runtime calls: no exception may leave one.
  [[nodiscard]] OrtStatus* guarded(const std::function<void()>& action) const noexcept;

  /// Calls a function whose last parameter takes its result.
  template <class Result, class Function, class... Arguments>
  Result get(Function function, Arguments... arguments) const {
    Result result{};
    check(function(arguments..., &result));
    return result;
  }

  /// Calls a pair of functions, of which one counts a list and the other fills it.
  template <class Item, class Count, class Fill, class Owner>
  std::vector<Item> list(Count count, Fill fill, Owner owner) const {
    std::vector<Item> items(get<size_t>(count, owner));
    if (!items.empty()) check(fill(owner, items.data(), items.size()));
    return items;
  }

 private:
  const OrtApi* functions_;
};

/// An object of ONNX Runtime's with the function that releases it.
template <class T>
using Owned = std::unique_ptr<T, void(ORT_API_CALL*)(T*)>;

}  // namespace pumice::ep
