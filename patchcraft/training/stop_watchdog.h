// Bounds the time from a stop request to the exit, during work that cannot be interrupted.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace patchcraft {

class StopWatchdog {
 public:
  explicit StopWatchdog(const std::atomic<bool>& stop)
      : thread_([this, &stop](const std::stop_token& token) { poll_stop_flag(stop, token); }) {}

  // The watchdog's thread calls `handler` once `stop` has been true for kTimeout without another
  // call to set_handler(). Blocks while an earlier handler runs. A null `handler` disarms the
  // watchdog.
  void set_handler(std::function<void()> handler) {
    const std::lock_guard lock(mutex_);
    handler_ = std::move(handler);
    elapsed_ = {};
  }

 private:
  static constexpr std::chrono::milliseconds kPollInterval{50};
  static constexpr std::chrono::milliseconds kTimeout{400};

  // A signal handler sets `stop`, and cannot notify a condition variable.
  void poll_stop_flag(const std::atomic<bool>& stop, const std::stop_token& token) {
    std::condition_variable_any timer;
    std::unique_lock lock(mutex_);
    while (!timer.wait_for(lock, token, kPollInterval, [&] { return token.stop_requested(); })) {
      if (stop && handler_ && (elapsed_ += kPollInterval) >= kTimeout)
        std::exchange(handler_, nullptr)();
    }
  }

  std::mutex mutex_;  // Guards `handler_` and `elapsed_`.
  std::function<void()> handler_;
  std::chrono::milliseconds elapsed_{};
  std::jthread thread_;
};

}  // namespace patchcraft
