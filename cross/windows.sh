#!/usr/bin/env bash
# Builds tomrt's wheel for Windows on Linux, and tests it under Wine. All of it lives in
# build/windows. With no argument it takes every step below, in order; `run` starts a Windows program.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD/build/windows tools=$PWD/build/cross/bin
python=$root/python version=3.12

export WINEPREFIX=$root/prefix WINEDEBUG=-all WINEPATH="Z:$python;Z:$python/Library/bin;Z:$python/Scripts"
# No .NET or browser is installed, Wine's WMI is slow, and its mount manager slows every `stat` tenfold.
# Microsoft's runtimes take the place of Wine's, on which NumPy fails and LightGBM learns nothing.
export WINEDLLOVERRIDES='mscoree,mshtml,wbemprox,mountmgr.sys=;ucrtbase,msvcp140,vcomp140,vcruntime140,vcruntime140_1=n,b'
# Intel's OpenMP asks about the processors in a way that Wine lacks.
export KMP_AFFINITY=disabled ORT_DISABLE_TELEMETRY=1
unset PYTHONDONTWRITEBYTECODE PYTHONPATH

set_up() {
  for program in wine clang++ x86_64-w64-mingw32-gcc-posix micromamba; do
    command -v $program > /dev/null || {
      echo "$program is missing. Install micromamba, and Debian's wine, wine64, clang and" \
        "g++-mingw-w64-x86-64-posix." >&2
      exit 1
    }
  done
  [ -e "$python/python.exe" ] ||
    micromamba create -q -y -p "$python" --platform win-64 -c conda-forge python=$version
  rm -rf "${python:?}/lib"  # To Windows it would be the same folder as Lib.
  "$tools/uv" pip install -q --system-certs --python "$tools/python" --target "$python/Lib/site-packages" \
    --python-platform windows --python-version $version --only-binary :all: \
    -c constraints.txt -r pyproject.toml --extra train --extra serve --extra dask --extra bench --extra dev pip
  x86_64-w64-mingw32-gcc-posix -shared -o "$python/bcryptprimitives.dll" cross/bcryptprimitives.c
  cat > "$python/Lib/site-packages/wine.pth" << 'END'
# Wine 8 lacks this function, and `shutil` does without.
import _winapi; vars(_winapi).pop("CopyFile2", None)
# Windows' clock ticks 64 times a second, and Dask waits for ever to read one time twice.
import functools, time; time.time = functools.partial(lambda now: int(64 * now()) / 64, time.time)
END
  wine winecfg -v win10
}

# With Zig's Clang. Debian's MinGW libraries emulate `thread_local`, and free a thread's variables
# before their destructors have run.
build() {
  rm -rf "$root/wheel"
  source cross/zig.sh
  use_zig x86_64-windows-gnu
  local tag=cp${version/./}
  CMAKE_ARGS="-DCMAKE_SYSTEM_NAME=Windows -DCMAKE_SYSTEM_PROCESSOR=AMD64 ${cross_tools[*]}" \
    PATH=$tools:$PATH "$tools/pip" wheel -q --no-deps --no-build-isolation -w "$root/wheel" . \
    -Cbuild-dir="$root/cmake" -Ccmake.python-hints=false -Cinstall.strip=false \
    -Ccmake.define.Python_INCLUDE_DIR="$python/include" \
    -Ccmake.define.Python_LIBRARY="$python/libs/python${version/./}.lib" \
    -Ccmake.define.PYTHON_MODULE_EXTENSION=".$tag-win_amd64.pyd"
  "$tools/wheel" tags --remove --python-tag "$tag" --abi-tag "$tag" --platform-tag win_amd64 "$root"/wheel/*.whl
  run python -m pip install -q --no-index --no-deps --force-reinstall --no-compile "Z:$(echo "$root"/wheel/*.whl)"
}

# Wine needs real pipes for a program's standard streams.
run() { : | wine "$@" 2>&1 | cat; }

# The README's commands, and then its Python.
readme() (
  block() { awk "/^\`\`\`$1/ { on = 1; next } /^\`\`\`/ { on = 0 } on" "$OLDPWD/README.md"; }
  rm -rf "$root/readme" && mkdir "$root/readme" && cd "$root/readme"
  tomrt() { run tomrt "$@"; }
  eval "$(block sh)"
  block python > example.py && run python example.py
)

# The tests of exported C++ use Linux's cross-compilers, and run what those build under Wine.
tests() {
  local linux="python Z:$PWD/cross/on_linux.py" target=x86_64-w64-mingw32 headers
  headers=$(echo /usr/lib/gcc/$target/*-posix/include/c++)
  CC="$linux $target-gcc-posix" NM="$linux $target-nm" \
    CXX="$linux clang++ --target=$target -isystem $headers -isystem $headers/$target" \
    OMP_NUM_THREADS=1 PYTHONSAFEPATH=1 \
    run python -m pytest --import-mode=append -q -n 2 --dist worksteal -m 'not slow' "$@"
}

if [ $# -gt 0 ]; then "$@"; else set_up; build; readme; tests; fi
