// Lets any thread give requests to the one that steps the engine.
#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "llamarada/engine.h"
#include "src/server/metrics.h"

namespace llamarada::server {

class Dispatcher {
 public:
  // `max_queue` sequences may wait beyond those that the slots hold.
  Dispatcher(Engine& engine, int max_queue);

  // Takes all or, throwing ApiError, none. They must be valid, and have an on_finish.
  void submit(std::vector<Request> requests);
  Metrics metrics() const;

  // Steps the engine, or sleeps, until `stop` has been called and every request has ended. Calls
  // `on_loss` whenever a request has failed and left the device unusable.
  void run(const std::function<void(const std::exception_ptr&)>& on_loss);
  void stop();

 private:
  Engine& engine_;
  const int capacity_;
  bool has_failure_ = false;  // in this step; for the engine's thread

  // Held for a swap or a copy, never during a step or a callback.
  mutable std::mutex mutex_;
  std::condition_variable has_work_;
  std::vector<Request> inbox_;
  int n_unfinished_ = 0;
  bool is_stopped_ = false;
  Metrics metrics_;
};

}  // namespace llamarada::server
