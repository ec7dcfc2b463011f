#!/usr/bin/env bash
# Installs what is missing on Debian 12 or Ubuntu 24.04.
#   tools/setup.sh        what the program needs
#   tools/setup.sh test   also what the tests need
#   tools/setup.sh lint   also the linters
# Python packages go into .venv, or into $LLAMARADA_VENV. So do llama.cpp's programs, which some
# tests compare with, if micromamba is there to install them.
set -euo pipefail
cd "$(dirname "$0")/.."

group=${1:-build}
venv=${LLAMARADA_VENV:-.venv}
packages=(ca-certificates cmake g++ ninja-build libcli11-dev libcurl4-openssl-dev libedit-dev
  libfmt-dev libhwy-dev libpcre2-dev libutf8proc-dev nettle-dev nlohmann-json3-dev)
test_packages=(dpkg-dev file git libgmock-dev libgtest-dev python3-venv xz-utils)
# Debian 12's default Boost is older than 1.81, and Ubuntu has Chromium only as a snap.
if grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; then
  packages+=(libboost1.81-dev)
  test_packages+=(chromium)
else
  packages+=(libboost-dev)
fi
case $group in
  build) ;;
  test) packages+=("${test_packages[@]}") ;;
  lint) packages+=("${test_packages[@]}" clang-format-22 clang-tidy-22 libclang-rt-22-dev
    libomp-22-dev) ;;
  *) echo "usage: tools/setup.sh [test|lint]" >&2 && exit 2 ;;
esac

install_system_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "setup: this system has no apt; going on as if it had: ${packages[*]}" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "${packages[@]}"; do
    dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep 'ok installed' >/dev/null ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "setup: installing ${missing[*]}" >&2
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" || {
    [[ ${missing[*]} != *-22* ]] || echo "setup: on Ubuntu, LLVM 22 comes from apt.llvm.org" >&2
    exit 1
  }
}

install_python_packages() {
  local stamp=$venv/installed-$group.toml
  cmp -s pyproject.toml "$stamp" && return
  echo "setup: installing the Python packages for '$group' into $venv" >&2
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet 'pip>=25.1' # the first with --group
  "$venv/bin/python" -m pip install --quiet --group "$group"
  cp pyproject.toml "$stamp"
}

install_llama_cpp() {
  [[ ! -x $venv/llama.cpp/bin/llama-perplexity ]] && command -v micromamba >/dev/null || return 0
  echo "setup: installing llama.cpp into $venv/llama.cpp" >&2
  micromamba create -q -y -p "$(realpath "$venv")/llama.cpp" -c conda-forge 'llama.cpp=*=cpu*'
}

install_system_packages >&2
[[ $group == build ]] || install_python_packages >&2
[[ $group != test ]] || install_llama_cpp >&2
if command -v nvidia-smi >/dev/null && ! PATH=$PATH:/usr/local/cuda/bin command -v nvcc >/dev/null
then
  echo "setup: no nvcc, so the build is CPU-only; install the CUDA Toolkit to use the GPU" >&2
fi
