#include "tests/support/close.h"

#include <algorithm>
#include <cmath>

namespace llamarada::test {
namespace {

struct Worst {
  double error = INFINITY;
  size_t index = 0;
};

Worst find_worst(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size() || actual.empty()) return {};
  Worst worst{0, 0};
  double largest = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double difference = std::abs(double{actual[i]} - expected[i]);
    if (!std::isfinite(difference)) return {INFINITY, i};
    if (difference > worst.error) worst = {difference, i};
    largest = std::max<double>(largest, std::abs(expected[i]));
  }
  if (worst.error > 0) worst.error /= largest;
  return worst;
}

}  // namespace

double relative_error(std::span<const float> actual, std::span<const float> expected) {
  return find_worst(actual, expected).error;
}

testing::AssertionResult is_close(std::span<const float> actual, std::span<const float> expected,
                                  double tolerance) {
  if (actual.size() != expected.size() || actual.empty()) {
    return testing::AssertionFailure() << actual.size() << " values, expected " << expected.size();
  }
  const auto [error, index] = find_worst(actual, expected);
  return testing::AssertionResult(error <= tolerance)
         << "relative error " << error << " against a tolerance of " << tolerance << "; element "
         << index << " is " << actual[index] << ", expected " << expected[index];
}

}  // namespace llamarada::test
