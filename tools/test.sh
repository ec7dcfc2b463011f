#!/usr/bin/env bash
# Sets up, builds and runs every test. Those that need a GPU or ../shared/data skip without them.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/setup.sh test
generator=(-G Ninja)
[[ ! -f build/CMakeCache.txt ]] || generator=()
cmake -B build "${generator[@]}" -DLLAMARADA_TESTS=ON
cmake --build build --parallel "$(nproc)"
ctest --test-dir build --output-on-failure --no-tests=error
"${LLAMARADA_VENV:-.venv}/bin/python" -m pytest
