// Spreads the runs of one model over several devices.
#pragma once

#include <pumice/session.hpp>

#include <future>

namespace pumice {

/// Each request goes to the first device that has room for it. A device takes a few at a time, so that it
/// works on one while the next is copied. The requests of a device that is lost go to the others.
///
/// Any number of threads may use it at once.
class PUMICE_API SessionPool {
 public:
  /// The sessions are of one model, each on its own device.
  explicit SessionPool(std::vector<Session> sessions);
  SessionPool(SessionPool&&) noexcept;
  SessionPool& operator=(SessionPool&&) noexcept;
  /// Waits for the devices. Requests that have not finished end in CancelledError.
  ~SessionPool();

  /// Returns at once. The future gives what `Session::run` would, or DeviceError once every device is lost.
  /// Memory that the feeds refer to must stay as it is until then. Nothing bounds the requests that wait.
  /// `options.is_cancelled` is asked on one of the pool's threads, once the request's turn has come.
  std::future<std::vector<Value>> submit(Feeds feeds, std::vector<std::string> output_names = {},
                                         RunOptions options = {});

  /// With this many requests under way, no device waits for work.
  [[nodiscard]] size_t capacity() const;
  [[nodiscard]] const std::vector<Session>& sessions() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace pumice
