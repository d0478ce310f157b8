#!/usr/bin/env bash
# Compiles and links both C++ modules for macOS on arm64, with Zig, in build/macos. Nothing runs them.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD/build/macos tools=$PWD/build/cross/bin version=3.12

command -v micromamba > /dev/null || { echo "Install micromamba, for Python's headers." >&2; exit 1; }
[ -d "$root/python" ] || micromamba create -q -y -p "$root/python" --platform osx-arm64 -c conda-forge python=$version

source cross/zig.sh
use_zig aarch64-macos.14.0
# Zig's linker crashes on a bundle, and Python loads a shared library just as well.
sed -i '2i for flag; do shift; [ "$flag" = -bundle ] \&\& flag=-shared; set -- "$@" "$flag"; done' "$root/c++"

PATH=$tools:$PATH
cmake -B "$root/cmake" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_SYSTEM_PROCESSOR=arm64 \
  "${cross_tools[@]}" -DCMAKE_INSTALL_NAME_TOOL=true -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" \
  -DPython_INCLUDE_DIR="$root/python/include/python$version" -DPYTHON_MODULE_EXTENSION=.so
cmake --build "$root/cmake"
ls "$root"/cmake/_native.so "$root"/cmake/_readers.so
