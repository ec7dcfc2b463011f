#pragma once

#include <atomic>
#include <csignal>

namespace llamarada::cli {

constexpr int kInterruptedStatus = 128 + SIGINT;

// While one lives, the first Ctrl-C only sets a flag. A second ends the process, as usual.
class Interrupt {
 public:
  Interrupt() {
    pressed_ = false;
    struct sigaction action = {};
    action.sa_handler = [](int) { pressed_ = true; };
    action.sa_flags = SA_RESETHAND;
    sigaction(SIGINT, &action, &previous_);
  }
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt() { sigaction(SIGINT, &previous_, nullptr); }

  const std::atomic<bool>& pressed() const { return pressed_; }

 private:
  static inline std::atomic<bool> pressed_;
  struct sigaction previous_ = {};
};

}  // namespace llamarada::cli
