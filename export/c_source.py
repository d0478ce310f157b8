"""Write one task as a C header and a C++ file: the kernel's own source, and the task's arrays."""

import re
import unicodedata
from pathlib import Path
from string import Template

from tomrt import kernels
from tomrt.base.errors import TomrtError
from tomrt.base.paths import PathLike, atomic_write, check_output, os_errors
from tomrt.base.zones import is_named
from tomrt.cells.dates import CLOCK
from tomrt.compiler.fold import fold
from tomrt.export.c_constants import Constants, literal, quoted
from tomrt.export.c_labels import label_tables
from tomrt.export.c_model import answer_names, block_of, model_fields, plan_of
from tomrt.modelfile.reader import read_model
from tomrt.schema.fields import Category, Field, Number
from tomrt.schema.tasks import Schema

_FOLDERS = Path(__file__).parent / "csrc", Path(kernels.__file__).parent / "csrc"
_LONGEST_NAME = 100


def task_to_c(model: PathLike, task: str, folder: PathLike, name: str | None = None) -> list[Path]:
    """Write NAME.h, which is C, and NAME.cpp, which needs only a C++17 compiler, and list them.

    `name` starts each of its functions. By default it is the task's, made into an identifier.
    """
    contents = read_model(model)
    schema, name = contents.schema(task), _identifier(task) if name is None else name
    if not re.fullmatch(f"[A-Za-z][A-Za-z0-9_]{{0,{_LONGEST_NAME - 1}}}", name):
        raise TomrtError(
            f"{name!r} cannot name C functions. Give --name up to {_LONGEST_NAME} letters, digits "
            "and underscores, with a letter first."
        )
    network = contents.network_of(schema)
    if (folded := fold(network, schema)).knots is None:
        raise TomrtError(
            f"task {task!r} has no fixed knots, which C++ source needs. Train it again with the "
            "default model and preset, or export it with --format onnx."
        )
    constants, plan = Constants(), plan_of(folded)
    rows, stack = block_of(schema, folded, plan["width"])
    fields = literal(model_fields(constants, schema, folded, plan))
    labels, alphabet, room = label_tables(constants, schema)
    names = [column.name for column in schema.given], answer_names(schema)
    parts = {
        "name": name,
        "task": quoted(task),
        "checksum": contents.checksum,
        "stack": -(-stack // 1_024),
        "columns": len(names[0]),
        "answers": len(names[1]),
        "column_list": _numbered([_described(column, schema) for column in schema.given]),
        "answer_list": _numbered(list(map(quoted, names[1]))),
        "column_names": ",\n    ".join(map(quoted, names[0])),
        "answer_names": ",\n    ".join(map(quoted, names[1])),
        "example": "".join(_example(name, *pair) for pair in enumerate(schema.given[:3])),
        "kernel": "".join(_included(file, set()) for file in ("predict.h", "labels.h")),
        "constants": "".join(constants.definitions),
        **{"model": fields, "rows": rows, "labels": labels, "alphabet": alphabet, "room": room},
    }
    # Each model has its own namespace, so that those of different releases link together.
    parts["kernel"] = str(parts["kernel"]).replace("namespace tomrt", f"namespace tomrt_{name}")
    paths = [Path(folder, f"{name}.{suffix}") for suffix in ("h", "cpp")]
    with os_errors(folder, "make the folder"):
        Path(folder).mkdir(parents=True, exist_ok=True)
    for path in paths:
        check_output(path, [model])
    with atomic_write(paths[0]) as header, atomic_write(paths[1]) as source:
        for file, template in ((header, "model.h.in"), (source, "model.cpp.in")):
            file.write(Template(_read(template)).substitute(parts).encode())
            file.flush()
    return paths


def _identifier(task: str) -> str:
    bare = (x for x in unicodedata.normalize("NFKD", task) if not unicodedata.combining(x))
    spelled = "".join(f"u{ord(x):04x}" if x.isalnum() and not x.isascii() else x for x in bare)
    name = "_".join(re.findall("[A-Za-z0-9]+", spelled))
    return (name if name[:1].isalpha() else f"task_{name}")[:_LONGEST_NAME].rstrip("_")


def _read(file: str) -> str:
    return next(f / file for f in _FOLDERS if (f / file).exists()).read_text("utf-8")


def _included(file: str, seen: set[str]) -> str:
    """A header's text, with our own headers in place of the lines that include them, each once."""
    if file in seen:
        return ""
    seen.add(file)
    text = _read(file).replace("#pragma once\n", "")
    return re.sub(r'#include "(.+)"\n', lambda found: _included(found[1], seen), text)


def _numbered(lines: list[str]) -> str:
    return "\n".join(f" * {place:4}  {line}" for place, line in enumerate(lines))


def _described(column: Field, schema: Schema) -> str:
    if isinstance(column, Number):
        holds = (
            "a share of a day"
            if column.order == CLOCK
            else "a date"
            if column.source
            else "a number"
        )
        holds += f", on the clock of {quoted(column.zone)}" * is_named(column.zone)
    else:
        some = ", ".join(quoted(label) for label in column.labels[:3])
        holds = f"one of {column.size} labels: {some}{', ...' * (column.size > 3)}"
    if schema.forecaster and column.name in schema.time_columns:
        holds += f", which is learned up to {schema.forecaster.learned_up_to}"
    return f"{quoted(column.name)} is {holds}"


def _example(name: str, place: int, column: Field) -> str:
    if isinstance(column, Category):
        label = str(column.labels[0])
        cell = f"{name}_code({place}, {quoted(label)}, {len(label.encode(errors='replace'))})"
    else:
        cell = "20000" if column.source else f"{column.centre:.4g}"
    return f" *     cells[{place}] = {cell};\n"
