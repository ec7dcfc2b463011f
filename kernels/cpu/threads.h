// Sharing a kernel's work among the calling thread's OpenMP team.
#pragma once

#include <omp.h>

#include <cstdint>
#include <exception>

namespace llamarada::cpu {

// Sets the size of the calling thread's team while it lives. The setting is the host program's too,
// and the next engine's default.
class TeamSize {
 public:
  explicit TeamSize(int n_threads) { omp_set_num_threads(n_threads); }
  TeamSize(const TeamSize&) = delete;
  TeamSize& operator=(const TeamSize&) = delete;
  ~TeamSize() { omp_set_num_threads(previous_); }

 private:
  const int previous_ = omp_get_max_threads();
};

// Calls `work(task)` for each task, in any order. `cost` is that of all tasks, in multiply-adds.
// What a task throws, such as std::bad_alloc, is thrown once the threads have stopped.
template <class Work>
void run_tasks(int64_t n_tasks, int64_t cost, const Work& work) {
  constexpr int64_t kWorthSharing = 100'000;  // a few microseconds, like waking the team
  if (n_tasks == 1 || cost < kWorthSharing) {
    for (int64_t task = 0; task < n_tasks; ++task) work(task);
    return;
  }
  std::exception_ptr thrown;
#pragma omp parallel for schedule(dynamic)
  for (int64_t task = 0; task < n_tasks; ++task) {
    try {
      work(task);
    } catch (...) {
#pragma omp critical(llamarada_run_tasks)
      thrown = std::current_exception();
    }
  }
  if (thrown) std::rethrow_exception(thrown);
}

// At least `count` floats on a 64-byte boundary, valid until this thread asks again.
float* thread_scratch(int64_t count);

}  // namespace llamarada::cpu
