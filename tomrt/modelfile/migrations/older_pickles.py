"""Keep pickles opening that name a class or function under a module path that has since moved."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

# By the module that stored pickles name: each name that they ask of it, and that name's module now.
MOVED = {
    "tomrt.model": dict.fromkeys(
        ["_received", "_received_task", "_received_own_task"], "tomrt.model.loaded"
    ),
    "tomrt.modelfile": {"Contents": "tomrt.modelfile.contents"},
    "tomrt.network": dict.fromkeys(["Architecture", "Network"], "tomrt.schema.network"),
    "tomrt.schema": {
        **dict.fromkeys(["Category", "Number"], "tomrt.schema.fields"),
        "Schema": "tomrt.schema.tasks",
    },
    "tomrt.training.summary": dict.fromkeys(
        ["FamilyScore", "Summary", "TargetScore"], "tomrt.training.results.summary"
    ),
    "tomrt.training.trained": dict.fromkeys(
        ["TrainedModel", "_received"], "tomrt.training.results.trained"
    ),
}


def register_moved_names() -> None:
    """Let each old path find its names. Call it once the packages among them are imported."""
    for path in MOVED:
        module = sys.modules.setdefault(path, ModuleType(path))
        vars(module)["__getattr__"] = partial(_find, path)


def _find(path: str, name: str) -> Any:
    if name not in MOVED[path]:
        raise AttributeError(f"module {path!r} has no attribute {name!r}")
    return getattr(import_module(MOVED[path][name]), name)
