"""Every configuration that we ship compiles for each generation of GPU, with none at hand.

`make triton-check` runs this on the oldest Triton that we allow.
"""

import itertools
import json

import pytest

from tests import samples
from tests.systems import ON_WINDOWS
from tomrt.kernels.gpu.config import PRECISIONS, WIDTHS

# The shared memory that a block gets.
SHARED_BYTES = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10, 100: 227 << 10, 120: 99 << 10}
# All of them take many minutes, so one stands for the rest.
QUICK = {("ramps", 90, 32, "float32")}
CASES = [
    pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow)
    for case in itertools.product(["ramps", "direct"], SHARED_BYTES, WIDTHS, PRECISIONS)
]


def ahead_of_time(function, *arguments):
    # Last on the path, so that an installed wheel is tested and not the checkout's bare source.
    code = "import sys; sys.path.append('.'); import tests.kernels.ahead_of_time as it; "
    code += f"it.{function}(*sys.argv[1:])"
    return samples.python(code, *arguments, cwd=samples.ROOT, TRITON_INTERPRET=None)


@pytest.mark.skipif(ON_WINDOWS, reason="Triton's build for Windows has no cuobjdump")
@pytest.mark.parametrize(("kernels", "capability", "width", "precision"), CASES)
def test_compiles_within_the_chips_means(kernels, capability, width, precision):
    for usage in json.loads(ahead_of_time("report", kernels, capability, width, precision)):
        assert usage["carried_integers"] == 0, "Triton 3.6 may drop it"
        assert usage["shared_bytes"] <= SHARED_BYTES[capability], usage
        assert usage["tensor_memory_columns"] <= 512 and usage["tensor_cores"], usage
        if capability >= 100:
            continue  # Its tiles are not tuned.
        wide_tile = capability == 90 and usage["rows"] >= 64
        assert usage["tensor_cores"] == ("wgmma" if wide_tile else "mma.sync"), usage
        may_spill = width == 256 or usage["kernel"] == "ramp_sums_kernel"
        # Before Hopper, ptxas spills up to four words of some narrow tiles.
        few_words = 16 if capability < 90 and width <= 64 else 0
        if usage["triton"].startswith("3.6."):
            few_words = 32  # Its ptxas spills a few at other sizes too.
        assert usage["spilled_bytes"] <= (128 if may_spill else few_words), usage
        if kernels == "ramps" and wide_tile:
            assert usage["knot_loop_stores"] == [], "the ramps must stay in registers"


@pytest.mark.slow
def test_the_loop_that_triton_miscompiled_is_noticed():
    written, compiled, version = json.loads(ahead_of_time("miscompilation"))
    assert written == 1
    assert compiled == 0 or not version.startswith("3.6.")


@pytest.mark.slow
def test_each_of_the_four_kernels_compiles_once_for_any_batch_stride_or_columns():
    assert ahead_of_time("compilations") == "4\n"


@pytest.mark.slow
def test_a_bound_launch_passes_what_tritons_own_does():
    assert ahead_of_time("launches").split() == ["True", "True"]
