"""Every configuration that we ship compiles for A100 and H100, with no GPU at hand."""

import itertools
import json

import pytest

from tests import samples
from tomrt.kernels.gpu.config import PRECISIONS, WIDTHS

# The least that any GPU from compute capability 8.0 on gives a block.
SHARED_BYTES = 99 * 1024


# All of them take minutes, so the default width and precision on the H100 stand for the rest.
CASES = [
    pytest.param(*case, marks=() if case == (90, 128, "float32") else pytest.mark.slow)
    for case in itertools.product([80, 90], WIDTHS, PRECISIONS)
]


@pytest.mark.parametrize(("capability", "width", "precision"), CASES)
def test_compiles_within_the_chips_means(capability, width, precision):
    code = "import sys; from tests.ahead_of_time import report; report(*sys.argv[1:])"
    output = samples.python(
        code, capability, width, precision, cwd=samples.ROOT, TRITON_INTERPRET=None
    )
    for usage in json.loads(output):
        assert usage["shared_bytes"] <= SHARED_BYTES, usage
        wide_tile = capability == 90 and usage["rows"] == 64
        assert usage["tensor_cores"] == ("wgmma" if wide_tile else "mma.sync"), usage
        assert usage["spilled_bytes"] <= (0 if width <= 128 else 128), usage


def test_a_new_batch_size_or_stride_compiles_nothing():
    code = "from tests.ahead_of_time import compilations; compilations()"
    assert samples.python(code, cwd=samples.ROOT, TRITON_INTERPRET=None) == "1 1\n"
