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

/// One meaning of an operator. It holds from opset `since` until the next entry of the same name takes
/// over, but never past `newest`: a later opset may have changed the meaning.
struct Operator {
  std::string name;
  int64_t since = 1;
  Signature signature;
  /// Defines the node's outputs in terms of its inputs. It may rely on the signature.
  std::function<void(NodeContext&)> lower;
  std::string domain;
  int64_t newest = kNewestOpset;
  /// Used where there is no `lower`, where an input is not a tensor of numbers, or where `lower` defers to
  /// it.
  std::function<void(HostContext&)> run_on_host;
};

class Registry {
 public:
  /// Every operator that Pumice ships.
  static const Registry& standard();

  /// Replaces an entry with the same domain, name and `since`.
  void add(Operator entry);
  /// For an operator that has no `lower`.
  void add_on_host(std::string name, int64_t since, Signature signature,
                   std::function<void(HostContext&)> run);

  /// The entry that holds at `opset`, or null. Tools forget to import the domains of the nodes that they add,
  /// so outside the default domain the opset 0 finds an operator that has had only one meaning.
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
