#!/usr/bin/env bash
# Sets up, builds and generates text.
#   tools/demo.sh [MODEL [FLAGS...]]
set -euo pipefail
root=$(dirname "$0")/..

"$root/tools/setup.sh"
# The demo needs no test libraries; a build folder that has them keeps its settings.
[[ -f $root/build/build.ninja || -f $root/build/Makefile ]] ||
  cmake -S "$root" -B "$root/build" -G Ninja -DLLAMARADA_TESTS=OFF >&2
cmake --build "$root/build" --parallel "$(nproc)" --target run >&2

model=${1:-hf:HuggingFaceTB/SmolLM2-135M-Instruct}
flags=("${@:2}")
((${#flags[@]})) || flags=(-i "Once upon a time" --max-tokens 200)
exec "$root/run" "$model" "${flags[@]}"
