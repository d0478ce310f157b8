"""An MLflow model flavour. The model's file is stored as it is, and checked when it is loaded."""

import json
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from tomrt.base.errors import TomrtError, listed
from tomrt.base.extras import require
from tomrt.base.paths import PathLike, draft_of, os_errors
from tomrt.base.wheels import write_wheel
from tomrt.cells.rows import RowCounts
from tomrt.inference.output_tables import predicted_table
from tomrt.inference.predictor import Predictor
from tomrt.model.loaded import Model, contents_in, load
from tomrt.model.predictors import Predictors, load_predictors
from tomrt.modelfile.reader import parse_model, read_model_bytes

if TYPE_CHECKING:
    from tomrt.training import TrainedModel

__all__ = ["load_model", "log_model", "save_model"]

FLAVOR_NAME = "tomrt"
_FILE, _REQUIREMENTS, _CODE = "model.onnx", "requirements.txt", "code"


def save_model(
    model: "PathLike | Model | TrainedModel",
    path: PathLike,
    *,
    task: str | None = None,
    proba: bool = False,
    signature: Any = None,
    input_example: Any = None,
    pip_requirements: PathLike | Sequence[str] | None = None,
    extra_pip_requirements: PathLike | Sequence[str] | None = None,
    code_paths: Sequence[PathLike] | None = None,
    metadata: Mapping[str, Any] | None = None,
    mlflow_model: Any = None,
) -> None:
    """Write a model to a new MLflow folder. `model` is a file, or what `load` or `fit` returns.

    `pyfunc` answers with the columns of `tomrt predict`, for `task` and with `proba`. Both are
    parameters of its `predict` too. A model of one task or one family needs no `task`. Unless there
    are `pip_requirements`, the folder holds this installation of tomrt as a wheel.
    """
    if pip_requirements is not None and extra_pip_requirements is not None:
        raise TomrtError("give pip_requirements or extra_pip_requirements, and not both.")
    mlflow, target = require("mlflow", "mlflow"), Path(path)
    with os_errors(path, "write"):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise TomrtError(f"{path} exists. Name a new or empty folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft_of(target.resolve()) as draft:
            draft.mkdir()
            _write(model, draft / _FILE)
            predictors = load_predictors(draft / _FILE, "native")
            task = task or predictors.contents.only_task
            described = mlflow_model or mlflow.models.Model()
            if signature is not False:
                described.signature = signature or _signature(predictors, task, proba)
            if metadata is not None:
                described.metadata = dict(metadata)
            if input_example is not None:
                mlflow.models.utils._save_example(described, input_example, str(draft))  # noqa: SLF001
            checksum, tomrt_version = predictors.contents.checksum, version("tomrt")
            own = {"data": _FILE, "task": task, "proba": proba, "checksum": checksum}
            code = _copy_code(draft, code_paths or ())
            described.add_flavor(FLAVOR_NAME, **own, tomrt_version=tomrt_version, code=code)
            lines = _requirements(pip_requirements)
            if pip_requirements is None:
                wheel = write_wheel(draft / "wheels").relative_to(draft).as_posix()
                lines = [wheel, "pandas", *_requirements(extra_pip_requirements)]
            environments = _environments(draft, lines)
            mlflow.pyfunc.add_to_model(described, loader_module=__name__, code=code, **environments)
            described.save(str(draft / "MLmodel"))
            draft.replace(target.resolve())


def log_model(
    model: "PathLike | Model | TrainedModel",
    name: str | None = None,
    *,
    artifact_path: str | None = None,
    registered_model_name: str | None = None,
    **options: Any,
) -> Any:
    """Log a model to the current run, and return its `ModelInfo`. `options` go to `save_model`."""
    return require("mlflow", "mlflow").models.Model.log(
        artifact_path=artifact_path,
        flavor=sys.modules[__name__],
        name=name,
        registered_model_name=registered_model_name,
        model=model,
        **options,
    )


def load_model(model_uri: PathLike, **options: Any) -> Model:
    """The whole model, as `tomrt.load` gives it with these `options`."""
    mlflow = require("mlflow", "mlflow")
    with TemporaryDirectory() as folder:
        found = Path(mlflow.artifacts.download_artifacts(str(model_uri), dst_path=folder))
        if FLAVOR_NAME not in mlflow.models.Model.load(str(found)).flavors:
            raise TomrtError(f"{model_uri} has no tomrt flavour. Log it with tomrt.mlflow.")
        return load(found / _FILE, **options)


def _write(model: Any, file: Path) -> None:
    if isinstance(model, Model):
        from tomrt.modelfile.graph import model_graph

        file.write_bytes(model_graph(contents_in(model)))
    elif isinstance(model, Mapping):
        from tomrt.export import to_onnx

        to_onnx(model, file)  # type: ignore[arg-type]
    else:
        parse_model(data := read_model_bytes(model), str(model))
        file.write_bytes(data)


def _copy_code(folder: Path, paths: Sequence[PathLike]) -> str | None:
    """Copy the user's code into the folder, and return its subfolder's name, or None for no
    code.
    """
    for path in map(Path, paths):
        (folder / _CODE).mkdir(exist_ok=True)
        with os_errors(path, "copy"):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / _CODE / path.name)
    return _CODE if paths else None


def _requirements(given: PathLike | Sequence[str] | None, folder: Path = Path()) -> list[str]:
    """The pip requirements in a list or a file. A line of `-r FILE` stands for that file's."""
    if isinstance(given, str | os.PathLike):
        with os_errors(path := folder / given, "read"):
            given, folder = path.read_text("utf-8-sig").splitlines(), path.parent
    found = []
    for line in (line.partition(" #")[0].strip() for line in given or ()):
        if line.startswith(("-r ", "--requirement ")):
            found += _requirements(line.split(maxsplit=1)[1], folder)
        elif line and not line.startswith("#"):
            found.append(line)
    return found


def _environments(folder: Path, lines: list[str]) -> dict[str, str]:
    """Write the files of MLflow's environments, as JSON, which is YAML too. Returns their names."""
    python = ".".join(map(str, sys.version_info[:3]))
    if not any(re.match(r"mlflow(-skinny)?\b(?!-)", line) for line in lines):
        lines = [f"mlflow=={require('mlflow', 'mlflow').__version__}", *lines]
    (folder / _REQUIREMENTS).write_text("\n".join(lines) + "\n")
    files = {"python_env": "python_env.yaml", "conda_env": "conda.yaml"}
    own = {"python": python, "build_dependencies": ["pip"], "dependencies": [f"-r {_REQUIREMENTS}"]}
    conda = {
        "channels": ["conda-forge"],
        "dependencies": [f"python={python}", "pip", {"pip": lines}],
    }
    for name, document in zip(files.values(), (own, conda), strict=True):
        (folder / name).write_text(json.dumps(document))
    return files


def _signature(predictors: Predictors, task: str | None, proba: bool) -> Any:
    """MLflow's signature for a task, or for all.

    Inputs have any type: MLflow would refuse integers as doubles, and categories as strings.
    """
    mlflow = require("mlflow", "mlflow")
    types, contents = mlflow.types.schema, predictors.contents
    names = [task] if task else [*predictors.families, *(lone.name for lone in contents.tasks)]
    columns = dict.fromkeys(column for name in names for column in predictors[name].columns)
    # A member that `params` choose needs no task column, and may spell the others its own way.
    families = [family for family in contents.families if family.name in names]
    own = [name for family in families for each in family.layouts for name, _ in each.columns]
    is_required = bool(task) and not families
    inputs = [
        types.ColSpec(types.AnyType(), n, required=is_required)
        for n in columns | dict.fromkeys(own)
    ]
    outputs = None
    if task:
        sample = _predictions(predictors[task], [dict.fromkeys(columns)], proba, RowCounts())
        kinds = {"f": "double", "i": "long", "b": "boolean"}
        outputs = types.Schema(
            [types.ColSpec(kinds.get(own.dtype.kind, "string"), n) for n, own in sample.items()]
        )
    params = (
        types.ParamSpec("task", "string", task or ""),
        types.ParamSpec("proba", "boolean", proba),
    )
    return mlflow.models.ModelSignature(
        types.Schema(inputs), outputs, types.ParamSchema(list(params))
    )


def _predictions(
    predictor: Predictor, rows: Any, proba: bool, counts: RowCounts | None = None
) -> Any:
    frame = predicted_table(predictor, rows, proba, counts).to_pandas()
    labels = frame.select_dtypes("category")
    frame = frame.astype({name: own.cat.categories.dtype for name, own in labels.items()})
    return frame.set_index(rows.index) if hasattr(rows, "iloc") and rows.ndim == 2 else frame


class _Pyfunc:
    """The model as MLflow's `pyfunc` flavour calls it."""

    def __init__(self, folder: Path) -> None:
        self._flavor = (
            require("mlflow", "mlflow").models.Model.load(str(folder)).flavors[FLAVOR_NAME]
        )
        self._predictors = load_predictors(folder / _FILE)

    def get_raw_model(self) -> Model:
        return Model(self._predictors)

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Any:
        chosen = self._flavor | dict(params or {})
        if not (task := chosen["task"]):
            names = [*self._predictors.families, *self._predictors]
            raise TomrtError(f"pass params={{'task': NAME}}, with one of {listed(names)}.")
        return _predictions(self._predictors[task], data, chosen["proba"])


# Stored models name this module, and MLflow calls this in it.
def _load_pyfunc(path: str) -> _Pyfunc:
    return _Pyfunc(Path(path))
