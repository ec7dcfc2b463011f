#!/usr/bin/env bash
# Runs the GPU tests under compute-sanitizer's memcheck and racecheck. Build them first, with
# tools/test.sh. The tests of large shapes run the same code, and are left out for time.
set -euo pipefail
tests=${LLAMARADA_BUILD:-$(dirname "$0")/../build}/tests
slow='*RealShapes*:*RowsDoNotDepend*:*Position100000*:*FlatAndPeaked*'

for tool in ${*:-memcheck racecheck}; do
  check=(compute-sanitizer --tool "$tool" --error-exitcode 1)
  "${check[@]}" "$tests/cuda_test" --gtest_brief=1 --gtest_filter="-$slow"
  "${check[@]}" "$tests/cpu_test" --gtest_brief=1 --gtest_filter='*RowsMoveOn*/cuda:*PageOrder*/cuda'
done
