#include <pumice/session_pool.hpp>

#include <condition_variable>
#include <deque>
#include <list>

#include "support/fail.hpp"
#include "support/os.hpp"
#include "support/os_thread.hpp"

namespace pumice {
namespace {

/// While one run is on the device, the host copies the data of a second. The third covers the time that a
/// thread takes to wake.
constexpr size_t kRunsPerDevice = 3;

struct Request {
  Feeds feeds;
  std::vector<std::string> output_names;
  RunOptions options;
  std::promise<std::vector<Value>> result{};
};

}  // namespace

class SessionPool::State {
 public:
  explicit State(std::vector<Session> given)
      : sessions(std::move(given)), living_(sessions.size() * kRunsPerDevice) {
    for (size_t i = 0; i < sessions.size() * kRunsPerDevice; ++i) {
      workers_.emplace_back([this, &session = sessions[i % sessions.size()]](const std::stop_token& stop) {
        serve(session, stop);
      });
    }
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    for (os::Thread& worker : workers_) worker.request_stop();
  }

  void add(Request request) {
    const std::scoped_lock lock(mutex_);
    if (living_ == 0) return request.result.set_exception(last_failure_);
    waiting_.push_back(std::move(request));
    has_work_.notify_one();
  }

  std::vector<Session> sessions;

 private:
  void serve(Session& session, const std::stop_token& stop) {
    while (std::optional<Request> request = take(stop)) {
      const auto is_cancelled = [&] {
        return stop.stop_requested() || (request->options.is_cancelled && request->options.is_cancelled());
      };
      try {
        request->result.set_value(session.run(request->feeds, request->output_names, {is_cancelled}));
      } catch (...) {
        if (session.stats().at("device_lost") != 0)
          return retire(std::current_exception(), std::move(request));
        request->result.set_exception(std::current_exception());
      }
    }
    retire(std::make_exception_ptr(CancelledError("the pool was closed before this run")), std::nullopt);
  }

  std::optional<Request> take(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    has_work_.wait(lock, stop, [&] { return !waiting_.empty(); });
    if (stop.stop_requested()) return std::nullopt;
    Request request = std::move(waiting_.front());
    waiting_.pop_front();
    return request;
  }

  /// When the last worker leaves, all the requests that are still queued fail.
  void retire(std::exception_ptr cause, std::optional<Request> unfinished) {
    const std::scoped_lock lock(mutex_);
    if (unfinished) waiting_.push_front(std::move(*unfinished));
    has_work_.notify_all();
    last_failure_ = std::move(cause);
    if (--living_ > 0) return;
    for (Request& request : std::exchange(waiting_, {})) request.result.set_exception(last_failure_);
  }

  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::deque<Request> waiting_;
  size_t living_;
  std::exception_ptr last_failure_;
  /// Declared last, so that the threads end before the members that they use are destroyed.
  std::list<os::Thread> workers_;
};

SessionPool::SessionPool(std::vector<Session> sessions) {
  if (sessions.empty()) fail<ArgumentError>("a pool needs at least one device");
  state_ = std::make_unique<State>(std::move(sessions));
}

SessionPool::SessionPool(SessionPool&&) noexcept = default;
SessionPool& SessionPool::operator=(SessionPool&&) noexcept = default;

SessionPool::~SessionPool() {
  // In both cases the pool's threads are gone, perhaps while they held its locks, so the state is leaked.
  if (os::is_forked_child() || os::exit_has_killed_other_threads()) std::ignore = state_.release();
}

std::future<std::vector<Value>> SessionPool::submit(Feeds feeds, std::vector<std::string> output_names,
                                                    RunOptions options) {
  os::refuse_after_fork();
  Request request{std::move(feeds), std::move(output_names), std::move(options)};
  std::future<std::vector<Value>> result = request.result.get_future();
  state_->add(std::move(request));
  return result;
}

size_t SessionPool::capacity() const { return sessions().size() * (kRunsPerDevice + 1); }
const std::vector<Session>& SessionPool::sessions() const { return state_->sessions; }

}  // namespace pumice
