#include "fused_node.hpp"

#include <algorithm>

#include "onnx/operand.hpp"
#include "runtime/internal_api.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "tensors.hpp"

namespace pumice::ep {

FusedNode::FusedNode(Api api, Session session, const std::vector<std::string>& input_names,
                     std::unique_ptr<runtime::TensorPool> pool, const OrtLogger* logger)
    : OrtNodeComputeInfo{.ort_version_supported = kApiVersion},
      api_(api),
      session_(std::move(session)),
      pool_(std::move(pool)),
      logger_(logger),
      outputs_(session_.outputs().size()) {
  for (const ValueInfo& input : session_.inputs()) {
    const auto found = std::ranges::find(input_names, input.name);
    ensure(found != input_names.end(), "a fused node is given all that its nodes read");
    positions_.emplace(input.name, found - input_names.begin());
  }
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    auto& node = static_cast<FusedNode&>(*self);
    return node.api_.guarded([&] { node.run(context); });
  };
}

template <class Result>
void FusedNode::set_output(OrtKernelContext* context, size_t position, Result result) {
  const onnx::Operand form{result};
  const std::vector<int64_t> shape = form.shape();
  auto* tensor =
      api_.get<OrtValue*>(api_->KernelContext_GetOutput, context, position, shape.data(), shape.size());
  if (tensor == nullptr) return;  // Nothing reads it.
  if constexpr (std::is_same_v<Result, Value>) {
    if (result.type() == ElementType::string) return write_strings(api_, result, tensor);
  }
  const int64_t count = element_count(shape);
  const std::span<std::byte> range = writable_bytes_of(api_, tensor);
  ensure(range.size() == byte_count(form.type(), count), "an output has its declared type");
  OutputHistory& history = outputs_[position];
  history.is_large = count > kMostElementsOnHost;
  if (count > 0)
    Memory::of_process().assign(range,
                                std::make_shared<Elements>(std::move(result), history.is_read_by_host));
}

void FusedNode::run(OrtKernelContext* context) {
  Feeds feeds;
  runtime::Keeping keeping;
  std::vector<std::shared_ptr<Elements>> inputs;
  for (const auto& [name, position] : positions_) {
    auto input = std::variant<Value, DeviceTensor>(
        view_of(api_, api_.get<const OrtValue*>(api_->KernelContext_GetInput, context, position)));
    if (auto elements = Memory::of_process().find(std::get<Value>(input).bytes()))
      input = inputs.emplace_back(std::move(elements))->as_input(std::get<Value>(input), *pool_);
    if (auto* value = std::get_if<Value>(&input)) {
      feeds.emplace(name, std::move(*value));
    } else {
      keeping.values.emplace(name, std::get<DeviceTensor>(std::move(input)));
    }
  }
  const std::vector<ValueInfo>& declared = session_.outputs();
  for (size_t i = 0; i < declared.size(); ++i) {
    if (outputs_[i].is_large && !*outputs_[i].is_read_by_host) keeping.outputs.insert(declared[i].name);
  }

  // Both calls wait for the device, and run again if a value has overflowed float16.
  std::vector<Value> on_host = keeping.values.empty() && keeping.outputs.empty()
                                   ? session_.run(feeds)
                                   : internal::run_keeping(session_, feeds, {}, keeping, {});
  auto next = on_host.begin();
  for (size_t i = 0; i < declared.size(); ++i) {
    const auto kept = keeping.values.find(declared[i].name);
    if (keeping.outputs.contains(declared[i].name) && kept != keeping.values.end()) {
      set_output(context, i, kept->second);
    } else {
      set_output(context, i, std::move(*next++));
    }
  }

  if (logger_ == nullptr) return;
  const std::string message =
      text("a run moved {} bytes between the host and the device", session_.stats().at("transferred_bytes"));
  api_.check(api_->Logger_LogMessage(logger_, ORT_LOGGING_LEVEL_VERBOSE, message.c_str(), ORT_TSTR("pumice"),
                                     0, kProviderName));
}

}  // namespace pumice::ep
