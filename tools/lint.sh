#!/usr/bin/env bash
# Runs clang-format, clang-tidy, ruff and mypy; a warning is an error.
#   tools/lint.sh [FILE...]   with no file, everything that git does not ignore
# clang-tidy reads a header through the sources that include it.
set -euo pipefail
files=()
for file in "$@"; do files+=("$(realpath -e "$file")"); done
cd -P "$(dirname "$0")/.."

tools/setup.sh lint
venv=${LLAMARADA_VENV:-.venv}
jobs=${LLAMARADA_JOBS:-$(nproc)}
((${#files[@]})) || mapfile -d '' files < <(git ls-files -z --cached --others --exclude-standard)

nvcc=$(PATH=$PATH:/usr/local/cuda/bin command -v nvcc || true)
code=() sources=() cuda_sources=() python=() typed=()
for file in "${files[@]#"$PWD"/}"; do
  [[ -f $file ]] || continue
  case $file in *.cpp | *.h | *.cu | *.cuh) code+=("$file") ;; esac
  case $file in
    *.cu | */cuda/*.cpp) cuda_sources+=("$file") ;;
    *.cpp) sources+=("$file") ;;
    tests/*.py) python+=("$file") ;;
    *.py) python+=("$file") typed+=("$file") ;;
  esac
done

status=0
tidy() { # LIST FLAGS...: one clang-tidy for each file of the array named LIST
  local -n list=$1
  printf '%s\0' "${list[@]}" |
    xargs -0 -P "$jobs" -I {} clang-tidy-22 --quiet {} "${@:2}" || status=1
}

if ((${#code[@]})); then clang-format-22 --dry-run --Werror "${code[@]}" || status=1; fi
if ((${#sources[@]})); then
  # A build folder of its own, as clang cannot read nvcc's command lines.
  cmake -B build-lint -G Ninja -DLLAMARADA_CUDA=OFF --log-level=WARNING >/dev/null
  tidy sources -p build-lint
fi
if ((${#cuda_sources[@]})) && [[ -n $nvcc ]]; then
  toolkit=$(dirname "$(realpath "$nvcc")")/..
  tidy cuda_sources -- -std=c++20 -xcuda --cuda-host-only --cuda-gpu-arch=sm_90 \
    --cuda-path="$toolkit" -Wno-unknown-cuda-version -I. -Iinclude -isystem "$toolkit/include/cccl" \
    -DCUB_DISABLE_NAMESPACE_MAGIC -DCUB_IGNORE_NAMESPACE_MAGIC_ERROR \
    -DTHRUST_DISABLE_ABI_NAMESPACE -DTHRUST_IGNORE_ABI_NAMESPACE_ERROR
elif ((${#cuda_sources[@]})); then
  echo "lint: no CUDA Toolkit, so clang-tidy left out ${#cuda_sources[@]} CUDA files" >&2
  [[ -z ${CI:-} ]] || status=1
fi
if ((${#python[@]})); then
  "$venv/bin/ruff" check --quiet "${python[@]}" || status=1
  "$venv/bin/ruff" format --quiet --diff "${python[@]}" || status=1
fi
if ((${#typed[@]})); then "$venv/bin/mypy" "${typed[@]}" || status=1; fi

((status)) || echo "lint: $((${#code[@]} + ${#python[@]})) files are clean"
exit "$status"
