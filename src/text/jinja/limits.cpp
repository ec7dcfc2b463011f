#include "src/text/jinja/limits.h"

#include <algorithm>
#include <cstdint>

#include "src/base/error.h"

namespace llamarada::jinja {
namespace {

constexpr size_t kLeastSteps = 2'000'000, kStepsPerVariableByte = 16;

thread_local size_t steps_allowed = SIZE_MAX, steps_left = SIZE_MAX;

}  // namespace

StepBudget::StepBudget(size_t variables_bytes) {
  steps_allowed = std::min(kMaxSteps, kLeastSteps + kStepsPerVariableByte * variables_bytes);
  steps_left = steps_allowed;
}

StepBudget::~StepBudget() { steps_left = SIZE_MAX; }

void spend(size_t steps) {
  if (steps > steps_left) fail("rendering takes more than {} steps", steps_allowed);
  steps_left -= steps;
}

void check_depth(int depth) {
  if (depth > kMaxDepth) fail("nesting or recursion is deeper than {} levels", kMaxDepth);
}

}  // namespace llamarada::jinja
