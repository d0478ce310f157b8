"""The kernel needs none of GCC's extensions, which MSVC lacks."""

import platform

import pytest

from tests import samples
from tests.export.c_programs import CXX, run


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86-64")
@pytest.mark.parametrize("flags", ["-DTOMRT_AVX2 -mavx2 -mfma", "-DTOMRT_AVX512 -mavx512f"])
def test_the_kernel_compiles_with_vectors_that_have_no_operators(flags):
    strict = "-std=c++17 -O1 -pedantic-errors -fsyntax-only -include tests/kernels/like_msvc.h"
    arguments = f"{strict} {flags} -DTOMRT_KERNELS=kernels kernels/csrc/kernel.cpp".split()
    assert run(*CXX, *arguments, cwd=samples.ROOT) == ""
