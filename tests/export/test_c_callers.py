"""Exported source under other compilers, sanitizers, Go and WebAssembly: `make export-check`."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

import tomrt
from tests import samples
from tests.export.c_programs import STRICT, Compiled, python_answers, run
from tests.forecast import panel
from tomrt.demo.simulation import simulated_shops
from tomrt.export import task_to_c, to_onnx
from tomrt.training import Table, fit

pytestmark = pytest.mark.slow
ROW = ["Sat", 26, None, 2.5, "no", "shop7"]
SANITIZERS = "-g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
BUILDS = {
    "clang": ("clang++", f"-O2 -march=native {SANITIZERS}"),
    "clang, plain": ("clang++", f"-O1 -Wconversion {SANITIZERS}"),
    "gcc, AVX2": ("g++", f"-O3 -mavx2 -mfma {SANITIZERS}"),
    "no GCC extensions": ("clang++", "-O1 -include PORTABLE"),
    "NEON": ("aarch64-linux-gnu-g++", "-O2 -static"),
}


def need(*programs):
    if absent := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {absent[0]}")


@pytest.fixture(scope="module", params=["birds", "family", "sales"])
def case(request, model_path, family_path, sales_path, tmp_path_factory):
    path, name, rows = {
        "birds": (model_path, "birds", samples.birds(200)),
        "family": (
            family_path,
            tomrt.load(family_path).families[0],
            samples.stacked(samples.clinics(17, 1)),
        ),
        "sales": (sales_path, "sales", pd.concat(panel.LATER[:6])),
    }[request.param]
    task, folder = tomrt.load(path, "native")[name], tmp_path_factory.mktemp("c")
    return folder, Compiled(path, name, folder).cells(task, rows), python_answers(task, rows)


@pytest.mark.parametrize("build", BUILDS)
def test_each_build_agrees_with_python(case, build):
    (folder, cells, expected), (compiler, flags) = case, BUILDS[build]
    emulator = ["qemu-aarch64"] * (build == "NEON")
    need(compiler, *emulator)
    # The system's own headers need the macro, so they come first.
    headers = "math.h string.h float.h stdint.h cstdint cstddef limits".split()  # noqa: SIM905
    (folder / "PORTABLE").write_text(
        "".join(f"#include <{h}>\n" for h in headers) + "#undef __GNUC__\n#undef __clang__\n"
    )
    quiet = ["-Wno-unused"] * ("PORTABLE" in flags)
    run(compiler, *STRICT, *flags.split(), *quiet, "-c", "m.cpp", cwd=folder)
    linking = [flag for flag in flags.split() if flag.startswith(("-fsan", "-static"))]
    caller = samples.ROOT / "tests/export/every_row.c"
    run(compiler, *linking, "-I.", "m.o", "-xc", caller, cwd=folder)
    for rows in (1, 3, 17, 96, len(cells)):
        cells[:rows].tofile(folder / "cells")
        with (folder / "cells").open("rb") as given:
            found = np.array(
                run(*emulator, "./a.out", rows, stdin=given, cwd=folder).split(), float
            )
        np.testing.assert_allclose(found, expected[:rows].ravel(), rtol=1e-5, atol=1e-5)


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    path = tmp_path_factory.mktemp("shops") / "model.onnx"
    table = Table("sales", simulated_shops(8, 20), "sold", task_column="shop")
    to_onnx(fit([table], steps=40, progress=False), path)
    return path


@pytest.mark.parametrize(
    ("language", "file", "programs"),
    [
        ("c", "predict.c", ["cc"]),
        ("go", "predict.go", ["go"]),
        ("js", "predict.mjs", ["clang++", "wasm-ld", "node"]),
    ],
)
def test_the_manuals_callers(shops, tmp_path, language, file, programs):
    need(*programs)
    task_to_c(shops, "sales", tmp_path)
    guide = (samples.ROOT / "docs/guides/deploying.md").read_text()
    code, commands = re.search(f"```{language}\n(.*?)```\n\n```sh\n(.*?)```", guide, re.S).groups()
    (tmp_path / file).write_text(code)
    found = float(run("bash", "-c", commands, cwd=tmp_path))
    assert found == pytest.approx(tomrt.load(shops)["sales"].predict(ROW)[0], rel=1e-5)
