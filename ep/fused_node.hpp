// A group of nodes, as the one node that ONNX Runtime has made of them.
#pragma once

#include <pumice/session.hpp>

#include "api.hpp"
#include "memory.hpp"

namespace pumice::ep {

/// Several threads may run it at once.
class FusedNode : public OrtNodeComputeInfo {
 public:
  /// The session's outputs are the node's. `input_names` are the node's too, in its order. `pool` is on the
  /// session's device. If there is a `logger`, each run tells it how many bytes it moved.
  FusedNode(Api api, Session session, const std::vector<std::string>& input_names,
            std::unique_ptr<runtime::TensorPool> pool, const OrtLogger* logger);

 private:
  /// ONNX Runtime says where an output goes only after it is computed, so the previous run decides whether it
  /// is left on the device. A wrong guess costs one copy.
  struct OutputHistory {
    std::shared_ptr<IsReadByHost> is_read_by_host = std::make_shared<IsReadByHost>(true);
    std::atomic<bool> is_large = false;
  };

  void run(OrtKernelContext* context);
  template <class Result>
  void set_output(OrtKernelContext* context, size_t position, Result result);

  Api api_;
  Session session_;
  std::unique_ptr<runtime::TensorPool> pool_;
  const OrtLogger* logger_;
  std::map<std::string, size_t> positions_;
  std::vector<OutputHistory> outputs_;
};

}  // namespace pumice::ep
