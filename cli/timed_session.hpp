// A session whose dispatches are timed, for `profile` and `tune`.
#pragma once

#include "commands.hpp"
#include "status_line.hpp"

namespace pumice::cli {

struct Measurement {
  std::vector<Value> outputs;
  /// The dispatches of a run, each with its median time. Submissions follow each other without a gap.
  std::vector<runtime::KernelTiming> kernels;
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

  const Arguments& arguments_;
  /// Those of the run so far.
  std::vector<runtime::KernelTiming> kernels_;
  Session session_;
};

}  // namespace pumice::cli
