#include "src/text/jinja/limits.h"

#include <cstdint>

#include "src/base/error.h"

namespace llamarada::jinja {
namespace {

thread_local size_t steps_left = SIZE_MAX;

}  // namespace

StepBudget::StepBudget() { steps_left = kMaxSteps; }
StepBudget::~StepBudget() { steps_left = SIZE_MAX; }

void spend(size_t steps) {
  if (steps > steps_left) fail("rendering takes more than {} steps", kMaxSteps);
  steps_left -= steps;
}

void check_depth(int depth) {
  if (depth > kMaxDepth) fail("nesting or recursion is deeper than {} levels", kMaxDepth);
}

}  // namespace llamarada::jinja
