#!/usr/bin/env bash
# Runs the GPU tests under compute-sanitizer's memcheck and racecheck. Build them first, with
# tools/test.sh. The tests of large shapes run the same code, and are left out for time. racecheck
# takes up to a second for a launch, so it watches one short test of each kernel that has shared
# memory.
set -euo pipefail
tests=${LLAMARADA_BUILD:-$(dirname "$0")/../build}/tests
slow='*RealShapes*:*RowsDoNotDepend*:*KeepTheOrder*:*GpuGemm.EveryType*:*Position100000*:*FlatAndPeaked*'
check=(compute-sanitizer --error-exitcode 1)

memcheck() {
  "${check[@]}" "$tests/cuda_test" --gtest_brief=1 --gtest_filter="-$slow"
  "${check[@]}" "$tests/cpu_test" --gtest_brief=1 \
    --gtest_filter='*RowsMoveOn*/cuda:*PageOrder*/cuda:*SequencesShareAStep*/cuda'
}

racecheck() {
  printf '%s\n' Gpu{Attention,Products}.BrieflyOnEachKernel \
    GpuProducts.{ANormSpansTwoMatvecs,EmbedsEveryType,AddsAPostNormedBranch} \
    GpuSampler.{WhenOneBinHoldsNearlyAll,LookupGuessesAsTheCpuDoes} \
    GpuProducts.FusedGemmGates GpuWeights.ASlabMayCrossSegments |
    LLAMARADA_TEST_SMS=6 xargs -P 8 -I {} "${check[@]}" --tool racecheck --launch-count 24 \
      --kernel-name-exclude kns=pack --kernel-name-exclude kns=append \
      "$tests/cuda_test" --gtest_brief=1 --gtest_filter={}
}

for tool in ${*:-memcheck racecheck}; do
  case $tool in
    memcheck | racecheck) "$tool" ;;
    *) echo "usage: tools/sanitize.sh [memcheck] [racecheck]" >&2 && exit 2 ;;
  esac
done
