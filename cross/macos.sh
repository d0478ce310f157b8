#!/usr/bin/env bash
# Compiles and links both C++ modules for macOS on arm64, with Zig, in build/macos. Nothing runs them.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD/build/macos tools=$PWD/build/cross/bin version=3.12

command -v micromamba > /dev/null || { echo "Install micromamba, for Python's headers." >&2; exit 1; }
[ -d "$root/python" ] || micromamba create -q -y -p "$root/python" --platform osx-arm64 -c conda-forge python=$version

# CMake wants each tool as one program.
zig_as() {
  printf '#!/bin/sh\nexec "%s" -m ziglang %s "$@"\n' "$tools/python" "$2" > "$root/$1"
  chmod +x "$root/$1"
}
zig_as c++ 'c++ -target aarch64-macos.14.0'
# Zig's linker crashes on a bundle, and Python loads a shared library just as well.
sed -i '2i for flag; do shift; [ "$flag" = -bundle ] \&\& flag=-shared; set -- "$@" "$flag"; done' "$root/c++"
zig_as ar ar
zig_as ranlib ranlib

PATH=$tools:$PATH
cmake -B "$root/cmake" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_SYSTEM_PROCESSOR=arm64 \
  -DCMAKE_CXX_COMPILER="$root/c++" -DCMAKE_AR="$root/ar" -DCMAKE_RANLIB="$root/ranlib" \
  -DCMAKE_INSTALL_NAME_TOOL=true -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" \
  -DPYBIND11_USE_CROSSCOMPILING=ON -DPython_INCLUDE_DIR="$root/python/include/python$version" \
  -DPYTHON_MODULE_EXTENSION=.so -DPYTHON_MODULE_DEBUG_POSTFIX= -DPYTHON_IS_DEBUG=OFF
cmake --build "$root/cmake"
ls "$root"/cmake/_native.so "$root"/cmake/_readers.so
