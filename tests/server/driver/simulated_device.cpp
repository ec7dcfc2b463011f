// ./run's generate, bench and serve on a device that only takes time, to show what the host adds.
//
//   simulated_device STEP_US ROW_US PROMPT_TOKEN_US MODEL [FLAGS...]
//
// A decode step takes STEP_US, and ROW_US more for each row. The tokens are FakeBackend's, so the
// model's vocabulary must have at least 1000. With $LOST_AFTER_STEPS, the device fails for good
// after that many steps, as a GPU does after a fault in a kernel.
#include <algorithm>
#include <cstdlib>
#include <deque>
#include <string>

#include "src/base/error.h"
#include "src/cli/console.h"
#include "src/cli/modes.h"
#include "tests/engine/fake_backend.h"

namespace llamarada::test {
namespace {

struct Pace {
  double step_us = 0, row_us = 0, prompt_token_us = 0;
};

// Like a GPU, it does its work in order while the host goes on, and is waited for by spinning.
class SimulatedDevice : public FakeBackend {
 public:
  SimulatedDevice(const FakeShape& shape, const Pace& pace) : FakeBackend(shape), pace_(pace) {
    if (const char* count = std::getenv("LOST_AFTER_STEPS")) n_steps_left_ = std::stoll(count);
  }

  void prefill(const Chunk& chunk, std::span<float> logits) override {
    enqueue(pace_.prompt_token_us * static_cast<double>(chunk.tokens.size()));
    FakeBackend::prefill(chunk, logits);
  }
  void set_rows(std::span<const Row> rows) override {
    n_rows_ = static_cast<int>(rows.size());
    FakeBackend::set_rows(rows);
  }
  void launch(int n_guesses) override {
    --n_steps_left_;
    require_alive();
    step_ends_.push_back(enqueue(pace_.step_us + pace_.row_us * n_rows_ * (1 + n_guesses)));
    FakeBackend::launch(n_guesses);
  }
  std::span<const Sampled> collect() override {
    require_alive();
    wait_until(step_ends_.front());
    step_ends_.pop_front();
    return FakeBackend::collect();
  }
  void synchronize() override {
    require_alive();
    wait_until(busy_until_);
  }

 private:
  void require_alive() const {
    if (n_steps_left_ < 0) fail("the simulated device is lost");
  }

  static void wait_until(Clock::time_point time) {
    while (Clock::now() < time) continue;
  }

  Clock::time_point enqueue(double microseconds) {
    const std::chrono::nanoseconds time(static_cast<int64_t>(microseconds * 1000));
    return busy_until_ = std::max(busy_until_, Clock::now()) + time;
  }

  Pace pace_;
  int n_rows_ = 0;
  int64_t n_steps_left_ = INT64_MAX;
  Clock::time_point busy_until_;
  std::deque<Clock::time_point> step_ends_;
};

int simulate(int argc, char** argv) {
  if (argc < 5) fail("usage: simulated_device STEP_US ROW_US PROMPT_TOKEN_US MODEL [FLAGS...]");
  const Pace pace = {std::stod(argv[1]), std::stod(argv[2]), std::stod(argv[3])};
  std::optional<cli::Flags> flags = cli::parse_flags(argc - 3, argv + 3);
  if (!flags) return 0;
  flags->engine.device = Device::kCpu;
  if (flags->n_slots == 0) flags->n_slots = kMaxDecodeRows;
  flags->engine.make_backend = [=](const Model&, const BackendOptions& options) {
    FakeShape shape = {.context = options.context > 0 ? options.context : 4096,
                       .n_slots = options.n_slots,
                       .n_pages = options.n_pages,
                       .max_chunk = 2048};
    if (shape.n_pages == 0) shape.n_pages = shape.n_slots * ceil_div(shape.context, kPageSize);
    return std::make_unique<SimulatedDevice>(shape, pace);
  };
  if (flags->mode == cli::Mode::kServe) return cli::serve(*flags);
  return flags->mode == cli::Mode::kBench ? cli::bench(*flags) : cli::generate(*flags);
}

}  // namespace
}  // namespace llamarada::test

int main(int argc, char** argv) try {
  return llamarada::test::simulate(argc, argv);
} catch (const std::exception& error) {
  llamarada::cli::print_error(error.what());
  return 1;
}
