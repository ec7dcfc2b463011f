#include "models/cpu/host.h"

#include <omp.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <limits>
#include <optional>
#include <set>
#include <string>

#include "kernels/cpu/vectorise.h"
#include "kernels/portable.h"
#include "src/base/error.h"

namespace llamarada::cpu {
namespace {

// The number after the word `key` in one of the kernel's files, or with no key its first word.
std::optional<int64_t> read_number(const std::string& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

LLAMARADA_VECTORISED uint64_t sum_words(const uint64_t* words, int64_t count) {
  uint64_t sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += words[i];
  return sum;
}

}  // namespace

int64_t free_host_bytes() {
  const auto kibibytes = read_number("/proc/meminfo", "MemAvailable:");
  const int64_t available = kibibytes ? *kibibytes * 1024 : std::numeric_limits<int64_t>::max();
  const auto limit = read_number("/sys/fs/cgroup/memory.max");
  if (!limit) return available;
  return std::min(available,
                  *limit - read_number("/sys/fs/cgroup/memory.stat", "anon").value_or(0));
}

int count_cores() {
  int64_t count = omp_get_max_threads();

  if (cpu_set_t allowed; sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
    std::set<int64_t> cores;  // each named by its first hardware thread
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &allowed)) continue;
      const auto path =
          formatted("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
      cores.insert(read_number(path).value_or(cpu));
    }
    count = std::min(count, std::ssize(cores));
  }

  std::ifstream cpu_max("/sys/fs/cgroup/cpu.max");
  if (int64_t quota = 0, period = 0; cpu_max >> quota >> period) {
    count = std::min(count, ceil_div(quota, period));
  }
  return static_cast<int>(count);
}

double measure_host_read_limit(int n_threads) {
  constexpr int64_t kBytes = 512 << 20;
  const HostMemory memory(kBytes);
  const int64_t share = kBytes / int64_t{sizeof(uint64_t)} / n_threads;
  auto* words = memory.as<uint64_t>();
#pragma omp parallel for num_threads(n_threads)
  for (int thread = 0; thread < n_threads; ++thread) std::fill_n(words + thread * share, share, 1);

  double best = 0;
  for (int pass = 0; pass < 5; ++pass) {
    const auto start = std::chrono::steady_clock::now();
    uint64_t n_read = 0;
#pragma omp parallel for num_threads(n_threads) reduction(+ : n_read)
    for (int thread = 0; thread < n_threads; ++thread) {
      n_read += sum_words(words + thread * share, share);
    }
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(n_read * sizeof(uint64_t)) / taken.count());
  }
  return best;
}

HostMemory::HostMemory(int64_t bytes) : data_(nullptr, Unmap{static_cast<size_t>(bytes)}) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) {
    fail("the system refused {} bytes of memory; use a smaller model or --context", bytes);
  }
  data_.reset(data);
  madvise(data, bytes, MADV_HUGEPAGE);
}

void HostMemory::Unmap::operator()(void* data) const { munmap(data, bytes); }

}  // namespace llamarada::cpu
