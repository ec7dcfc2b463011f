// Templates arrive with models from strangers, so their time, memory and stack are bounded.
#pragma once

#include <cstddef>

namespace llamarada::jinja {

inline constexpr size_t kMaxSourceBytes = 1 << 20;
inline constexpr size_t kMaxTextBytes = 64 << 20;  // of any string, the output included
inline constexpr int kMaxDepth = 400;              // of syntax, of values and of macro calls
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
inline constexpr size_t kMaxSteps = 50'000;  // so that work which goes unmetered stands out
#else
inline constexpr size_t kMaxSteps = 16'000'000;
#endif
inline constexpr size_t kBytesPerStep = 64;

// Meters this thread's work while it lives. The primitives that copy, scan or allocate call
// spend() themselves, so no filter built from them can outrun the limit.
class StepBudget {
 public:
  // More is allowed for more variables, so that a short template cannot take much memory by itself.
  explicit StepBudget(size_t variables_bytes);
  StepBudget(const StepBudget&) = delete;
  StepBudget& operator=(const StepBudget&) = delete;
  ~StepBudget();
};

void spend(size_t steps = 1);
inline void spend_bytes(size_t bytes) { spend(1 + bytes / kBytesPerStep); }

void check_depth(int depth);

// One level of recursion.
class Nested {
 public:
  explicit Nested(int& depth) : depth_(depth) { check_depth(++depth_); }
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;
  ~Nested() { --depth_; }

 private:
  int& depth_;
};

}  // namespace llamarada::jinja
