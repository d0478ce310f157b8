from tomrt.schema.network import Architecture
from tomrt.training.models.tom import TOM


def test_the_model_has_the_files_shapes_and_starts_as_skipinit():
    architecture = Architecture(8, 4, 3)
    state = TOM(architecture, 11).state_dict()
    assert {name: tuple(value.shape) for name, value in state.items()} == architecture.shapes(11)
    assert [float(v) for name, v in state.items() if name.endswith("alpha")] == [0] * 10
