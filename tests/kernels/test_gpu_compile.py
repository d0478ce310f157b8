"""Every configuration that we ship compiles for A100 and H100, with no GPU at hand."""

import itertools
import json

import pytest

from tests import samples
from tomrt.kernels.gpu.config import PRECISIONS, WIDTHS

# What a block gets on Hopper, and the least that it gets from compute capability 8.0 on.
SHARED_BYTES = {90: 227 * 1024, 80: 99 * 1024}


# All of them take minutes, so the default width and precision on the H100 stand for the rest.
CASES = [
    pytest.param(*case, marks=() if case == (90, 128, "float32") else pytest.mark.slow)
    for case in itertools.product([80, 90], WIDTHS, PRECISIONS)
]


@pytest.mark.parametrize("kernels", ["ramps", "direct"])
@pytest.mark.parametrize(("capability", "width", "precision"), CASES)
def test_compiles_within_the_chips_means(kernels, capability, width, precision):
    code = "import sys; from tests.kernels.ahead_of_time import report; report(*sys.argv[1:])"
    output = samples.python(
        code, kernels, capability, width, precision, cwd=samples.ROOT, TRITON_INTERPRET=None
    )
    for usage in json.loads(output):
        assert usage["shared_bytes"] <= SHARED_BYTES[capability], usage
        wide_tile = capability == 90 and usage["rows"] >= 64
        assert usage["tensor_cores"] == ("wgmma" if wide_tile else "mma.sync"), usage
        may_spill = width == 256 or usage["kernel"] == "ramp_sums_kernel"
        assert usage["spilled_bytes"] <= (128 if may_spill else 0), usage
        if kernels == "ramps" and wide_tile:
            assert usage["knot_loop_stores"] == [], "the ramps must stay in registers"


def test_each_of_the_four_kernels_compiles_once_for_any_batch_stride_or_columns():
    code = "from tests.kernels.ahead_of_time import compilations; compilations()"
    assert samples.python(code, cwd=samples.ROOT, TRITON_INTERPRET=None) == "4\n"
