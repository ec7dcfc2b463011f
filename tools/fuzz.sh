#!/usr/bin/env bash
# Fuzzes the readers of model files with libFuzzer, under AddressSanitizer and UBSan.
#   tools/fuzz.sh [SECONDS [TARGET...]]   so long for each of: bin gguf folder tokenizer jinja
# Needs the packages clang-22, libclang-rt-22-dev and libomp-22-dev, and those of `setup.sh test`.
# Corpora and findings stay in build-fuzz. To run a finding again:
#   LLAMARADA_FUZZ_TARGET=gguf build-fuzz/fuzzer FILE
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-60}
targets=("${@:2}")
((${#targets[@]})) || targets=(bin gguf folder tokenizer jinja)

flags=(-O1 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
  -D_GLIBCXX_ASSERTIONS -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
cmake -B build-fuzz -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Fuzz -DLLAMARADA_CUDA=OFF \
  -DLLAMARADA_FUZZER=ON -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_CXX_FLAGS="${flags[*]}" \
  -DCMAKE_CXX_SCAN_FOR_MODULES=OFF
cmake --build build-fuzz --target fuzzer --parallel "${LLAMARADA_JOBS:-$(nproc)}"

# Inputs have at most 8 KB, so a large allocation or a slow run is a finding too.
for target in "${targets[@]}"; do
  corpus=build-fuzz/corpus/$target
  mkdir -p "$corpus"
  LLAMARADA_FUZZ_TARGET=$target LLAMARADA_FUZZ_CORPUS=$corpus TMPDIR=/dev/shm build-fuzz/fuzzer \
    -max_total_time="$seconds" -max_len=8192 -malloc_limit_mb=32 -rss_limit_mb=1024 -timeout=20 \
    -print_final_stats=1 -artifact_prefix="build-fuzz/$target-" "$corpus"
done
