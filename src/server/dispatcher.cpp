#include "src/server/dispatcher.h"

#include <iterator>
#include <utility>

#include "src/server/api_error.h"

namespace llamarada::server {

Dispatcher::Dispatcher(Engine& engine, int max_queue)
    : engine_(engine), capacity_(engine.info().n_slots + max_queue) {
  metrics_.n_pages = engine.info().n_pages;
  metrics_.load = engine.load();
}

void Dispatcher::submit(std::vector<Request> requests) {
  const int n_requests = static_cast<int>(requests.size());
  if (n_requests > capacity_) {
    fail("the request has {} choices, and the slots and the queue hold {}; ask for fewer",
         n_requests, capacity_);
  }
  for (Request& request : requests) {
    request.on_finish = [this, next = std::move(request.on_finish)](const Outcome& outcome) {
      {
        const std::scoped_lock lock(mutex_);
        --n_unfinished_;
        metrics_.add(outcome);
      }
      if (outcome.error) has_failure_ = true;
      next(outcome);
    };
  }
  const std::scoped_lock lock(mutex_);
  if (n_unfinished_ + n_requests > capacity_) {
    throw ApiError(429,
                   formatted("the queue is full, with {} sequences running or waiting; try again "
                             "shortly, or raise --max-queue",
                             n_unfinished_),
                   "", "queue_full");
  }
  inbox_.insert(inbox_.end(), std::move_iterator(requests.begin()),
                std::move_iterator(requests.end()));
  n_unfinished_ += n_requests;  // last, in case memory has run out
  has_work_.notify_one();
}

Metrics Dispatcher::metrics() const {
  const std::scoped_lock lock(mutex_);
  Metrics metrics = metrics_;
  metrics.load.n_waiting += static_cast<int>(inbox_.size());
  return metrics;
}

void Dispatcher::run(const std::function<void(const std::exception_ptr&)>& on_loss) {
  for (std::vector<Request> arrived;; arrived.clear()) {
    {
      std::unique_lock lock(mutex_);
      metrics_.load = engine_.load();
      const auto is_busy = [&] { return !inbox_.empty() || !engine_.is_idle(); };
      has_work_.wait(lock, [&] { return is_busy() || is_stopped_; });
      if (!is_busy()) return;
      metrics_.load.n_waiting += static_cast<int>(inbox_.size());
      arrived.swap(inbox_);
    }
    for (Request& request : arrived) engine_.submit(std::move(request));
    engine_.step();
    try {
      if (std::exchange(has_failure_, false)) engine_.check_device();
    } catch (const Error&) {
      on_loss(std::current_exception());
    }
  }
}

void Dispatcher::stop() {
  const std::scoped_lock lock(mutex_);
  is_stopped_ = true;
  has_work_.notify_one();
}

}  // namespace llamarada::server
