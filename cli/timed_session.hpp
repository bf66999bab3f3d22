// A session whose dispatches are timed, for `profile` and `tune`.
#pragma once

#include "commands.hpp"
#include "status_line.hpp"

namespace pumice::cli {

/// All the host's work of one kind for one node.
struct HostWork {
  runtime::HostTiming total;
  int64_t count = 0;
};

struct Measurement {
  std::vector<Value> outputs;
  /// The dispatches of a run, each with its median time. Submissions follow each other without a gap.
  std::vector<runtime::KernelTiming> kernels;
  /// In the order in which each first occurs in a run, with its median time.
  std::vector<HostWork> host_work;
};

class TimedSession {
 public:
  /// With null `tuning`, that in the cache is used. Throws ArgumentError for the evaluator.
  TimedSession(onnx::Model model, const Arguments& arguments, StatusLine& status,
               std::shared_ptr<const schedule::Tuning> tuning = nullptr);

  [[nodiscard]] const Session& session() const { return session_; }
  Measurement measure(const Feeds& feeds, int runs);

 private:
  void append(const std::vector<runtime::KernelTiming>& submission);
  void add(const runtime::HostTiming& timing);

  const Arguments& arguments_;
  /// Those of the run so far.
  std::vector<runtime::KernelTiming> kernels_;
  std::vector<HostWork> host_work_;
  Session session_;
};

}  // namespace pumice::cli
