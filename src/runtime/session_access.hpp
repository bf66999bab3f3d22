// What the layers above the runtime may do with a session and a state, beyond the public API.
#pragma once

#include <pumice/session.hpp>

#include <variant>

#include "runtime/user_operators.hpp"
#include "support/device_tensor.hpp"

namespace pumice::runtime {

class TensorPool;

/// Another handle to the same session.
Session shared(const Session& session);
const onnx::Model& model_in(const Session& session);
/// The folder of the model's file. Empty for a model that was given as bytes.
const std::filesystem::path& model_folder(const Session& session);
/// Nothing for the reference evaluator.
std::optional<vk::Device> device_of(const Session& session);
/// The pool that the session's runs take their kept outputs from. Null for the reference evaluator.
TensorPool* tensor_pool_of(const Session& session);

/// Opens an edited copy of the session's model. It has the session's options, shares its weights, pipelines
/// and execution contexts, and counts in its statistics.
Session open_variant(const Session& session, onnx::Model edited);
/// Opens another model on the session's device, to compute in that model's own types.
Session open_beside(const Session& session, ModelWithOperators model);
/// The one object that lives as long as the session. The first call makes it. It must not own the session.
std::shared_ptr<void> attachment_of(const Session& session,
                                    const std::function<std::shared_ptr<void>()>& make);

/// Like `Session::run` with a state, but returns once the work is submitted, with the state as if it had
/// succeeded. See `Keeping::trusts_lengths` and `reserved_slices`. If `get` throws OverflowError, the state
/// is spoilt, and the caller starts over.
PendingRun start_ahead(Session& session, const Feeds& feeds, RunState& state, int64_t reserved_slices,
                       const RunOptions& options);

/// The value is on the host only if it is small or not a tensor of numbers, or if the evaluator computed it.
using HeldValue = std::variant<Value, DeviceTensor>;
/// Null if the state holds nothing for this input.
const HeldValue* held_in(const RunState& state, const std::string& input);
void hold(RunState& state, const std::string& input, HeldValue value);

}  // namespace pumice::runtime
