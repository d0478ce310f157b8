# Sourced by the scripts beside it, which set $root and $tools.

# Writes a program into $root that runs one of Zig's tools, since CMake wants each as one word.
zig_as() {
  printf '#!/bin/sh\nexec "%s" -m ziglang %s "$@"\n' "$tools/python" "$2" > "$root/$1"
  chmod +x "$root/$1"
}

# The compiler for a target, and the archivers. `$cross_tools` names them to CMake.
use_zig() {
  zig_as c++ "c++ -target $1"
  zig_as ar ar
  zig_as ranlib ranlib
  cross_tools=(-DCMAKE_CXX_COMPILER="$root/c++" -DCMAKE_AR="$root/ar" -DCMAKE_RANLIB="$root/ranlib"
    -DPYBIND11_USE_CROSSCOMPILING=ON -DPYTHON_MODULE_DEBUG_POSTFIX= -DPYTHON_IS_DEBUG=OFF)
}
