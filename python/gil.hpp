// Native work without the GIL, in a process that may exit meanwhile.
#pragma once

#include <nanobind/nanobind.h>

#include <pumice/session.hpp>

#include <atomic>

namespace pumice::python {

/// Releases the GIL while it lives. If the interpreter has ended by then, as it may under a daemon thread,
/// the destructor never returns.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  PyThreadState* state_;
};

template <class Action>
auto without_gil(const Action& action) {
  const Unlocked unlocked;
  return action();
}

/// RunOptions.terminate. Runs read it without the GIL, and those of a pool may outlive the Python object.
struct Flag {
  std::shared_ptr<std::atomic<bool>> is_set = std::make_shared<std::atomic<bool>>(false);
};

/// For a run that ends once `terminate`, which may be null, is set, or the process exits. On the main thread
/// it also lets Python's signal handlers run now and then, so that Ctrl-C ends it.
RunOptions interruptible(const Flag* terminate);

/// Makes the process wait at its exit until no thread is inside the driver. Call it once, on import.
void watch_threads();

}  // namespace pumice::python
