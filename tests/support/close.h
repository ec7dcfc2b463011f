// Comparing arrays of floats.
#pragma once

#include <gtest/gtest.h>

#include <span>

namespace llamarada::test {

// The largest difference over the largest size in `expected`. Infinite if any value is not finite,
// or the arrays are empty or of unequal length.
double relative_error(std::span<const float> actual, std::span<const float> expected);

// For EXPECT_TRUE: relative_error is at most `tolerance`. A failure names the worst element.
testing::AssertionResult is_close(std::span<const float> actual, std::span<const float> expected,
                                  double tolerance);

// For EXPECT_TRUE: finite, and equal in every element.
inline testing::AssertionResult is_identical(std::span<const float> actual,
                                             std::span<const float> expected) {
  return is_close(actual, expected, 0);
}

}  // namespace llamarada::test
