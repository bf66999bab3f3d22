#include "onnx/registry.hpp"

namespace pumice::onnx {

void Registry::add(Operator entry) {
  Operator& slot = operators_[{entry.domain, entry.name}][entry.since];
  slot = std::move(entry);
}

void Registry::add_on_host(std::string name, int64_t since, Signature signature,
                           std::function<void(HostContext&)> run) {
  add({.name = std::move(name),
       .since = since,
       .signature = std::move(signature),
       .run_on_host = std::move(run)});
}

const Operator* Registry::find(const std::string& domain, const std::string& name, int64_t opset) const {
  const std::vector<const Operator*> all = versions(domain, name);
  if (opset == 0 && !domain.empty() && all.size() == 1) return all.front();
  const Operator* latest = nullptr;
  for (const Operator* entry : all) {
    if (entry->since <= opset) latest = entry;
  }
  return latest != nullptr && opset <= latest->newest ? latest : nullptr;
}

std::vector<const Operator*> Registry::versions(const std::string& domain, const std::string& name) const {
  std::vector<const Operator*> found;
  if (const auto named = operators_.find({domain, name}); named != operators_.end()) {
    for (const auto& [since, entry] : named->second) found.push_back(&entry);
  }
  return found;
}

std::vector<const Operator*> Registry::entries() const {
  std::vector<const Operator*> all;
  for (const auto& [name, by_version] : operators_) {
    for (const auto& [since, entry] : by_version) all.push_back(&entry);
  }
  return all;
}

}  // namespace pumice::onnx
