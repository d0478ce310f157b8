"""Write a model's contents: as an ONNX file, or as bytes for another process."""

from onnx import ModelProto, TensorProto

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_MODEL_BYTES
from tomrt.base.locks import replace_model
from tomrt.base.paths import PathLike
from tomrt.modelfile.contents import Contents
from tomrt.modelfile.graph import model_graph


def checked_size(contents: Contents) -> Contents:
    """The contents as they are. Raises TomrtError if they would not fit in one file."""
    if sum(weight.nbytes for weight in contents.initializers().values()) > 0.9 * MAX_MODEL_BYTES:
        raise TomrtError("the model is too large for one file. Train its tables in two models.")
    return contents


def write_model(contents: Contents, path: PathLike) -> None:
    """Write the ONNX file whole or not at all, unless the one that was read has changed since."""
    origin = contents.record.origin if contents.record else None
    replace_model(path, model_graph(checked_size(contents)), origin)


def without_graph(contents: Contents) -> bytes:
    """A file's bytes without its graph, which is enough to send a model to another process."""
    proto = ModelProto()
    for key, value in contents.properties().items():
        proto.metadata_props.add(key=key, value=value)
    for name, weight in contents.initializers().items():
        data = weight.astype("<f4").tobytes()
        proto.graph.initializer.add(
            name=name, dims=weight.shape, data_type=TensorProto.FLOAT, raw_data=data
        )
    return bytes(proto.SerializeToString())
