from pathlib import Path

import numpy as np
import pytest

from tests.samples import linked
from tomrt.modelfile.reader import read_model


@pytest.mark.parametrize("learn", [False, True])
def test_known_embeddings_are_fixed_or_a_start(cli, learn):
    linked().to_csv("t.csv", index=False)
    Path("z.csv").write_text("variable;u;v\na;0,5;1\nt:side=R;-1;2\n")
    flags = ["--learn-embeddings"] * learn
    assert (
        cli("train", "t.csv:y", "--embeddings", "z.csv", "--steps", 5, "--width", 8, *flags)[0] == 0
    )
    z = read_model("model.onnx").networks[0].weights["embeddings"]
    assert z.shape == (5, 2)
    np.testing.assert_allclose(z[[0, 3]], [[0.5, 1], [-1, 2]], atol=0.2)
    assert (z[[0, 3]].tolist() == [[0.5, 1], [-1, 2]]) != learn
    assert cli("inspect", "model.onnx", "--plot", "z.svg")[0] == 0
    assert "side=R" in Path("z.svg").read_text()
