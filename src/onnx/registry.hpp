// The operators that a session knows, each with its signature and the one function that defines it.
#pragma once

#include <functional>
#include <map>

#include "onnx/signature.hpp"

namespace pumice::onnx {

class HostContext;
class NodeContext;

/// The newest opset of the default domain that the standard operators have been checked against.
inline constexpr int64_t kNewestOpset = 29;

/// One version of an operator. The entry applies from opset `since` until the next entry with the same name
/// begins, but never beyond opset `newest`, because a later opset may have changed the operator's meaning.
struct Operator {
  std::string name;
  int64_t since = 1;
  Signature signature;
  /// Defines the node's outputs as IR tensors in terms of its inputs. It may assume that the node matches the
  /// signature.
  std::function<void(NodeContext&)> lower;
  std::string domain;
  int64_t newest = kNewestOpset;
  /// Runs the node on the host. Used if there is no `lower`, if an input is not a numeric tensor, or if
  /// `lower` calls `NodeContext::defer_to_host`.
  std::function<void(HostContext&)> run_on_host;
  /// True if `run_on_host` does not read the elements of large tensors, so that those can stay on the device.
  bool only_passes_tensors_on = false;
};

class Registry {
 public:
  /// Every operator that Pumice ships.
  static const Registry& standard();

  /// Adds an operator, replacing any existing entry with the same domain, name and `since`.
  void add(Operator entry);
  /// Adds an operator that always runs on the host, and so has no `lower` function.
  void add_on_host(std::string name, int64_t since, Signature signature,
                   std::function<void(HostContext&)> run);

  /// The entry that applies at `opset`, or null. Tools often forget to import the domain of a node that they
  /// add, which leaves its opset 0. So outside the default domain, opset 0 finds an operator if it has only
  /// one version.
  [[nodiscard]] const Operator* find(const std::string& domain, const std::string& name, int64_t opset) const;
  /// The entries of one operator, oldest first.
  [[nodiscard]] std::vector<const Operator*> versions(const std::string& domain,
                                                      const std::string& name) const;
  /// All entries, ordered by domain, name and `since`.
  [[nodiscard]] std::vector<const Operator*> entries() const;

 private:
  using DomainAndName = std::pair<std::string, std::string>;
  std::map<DomainAndName, std::map<int64_t, Operator>> operators_;
};

}  // namespace pumice::onnx
