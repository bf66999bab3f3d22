#include "api.hpp"

#include <pumice/error.hpp>

namespace pumice::ep {

void Api::check(OrtStatus* status) const {
  if (status == nullptr) return;
  const Owned<OrtStatus> owned(status, functions_->ReleaseStatus);
  throw Error(functions_->GetErrorMessage(status));
}

OrtStatus* Api::guarded(const std::function<void()>& action) const noexcept {
  try {
    action();
    return nullptr;
  } catch (const ArgumentError& error) {
    return functions_->CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  } catch (const ModelError& error) {
    return functions_->CreateStatus(ORT_INVALID_GRAPH, error.what());
  } catch (const UnsupportedError& error) {
    return functions_->CreateStatus(ORT_NOT_IMPLEMENTED, error.what());
  } catch (const DeviceError& error) {
    return functions_->CreateStatus(ORT_EP_FAIL, error.what());
  } catch (const std::exception& error) {
    return functions_->CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace pumice::ep
