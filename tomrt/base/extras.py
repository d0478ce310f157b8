"""Import the optional libraries, or say how to get them."""

import importlib
from types import ModuleType

from tomrt.base.errors import TomrtError, first_line


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == module
        state = "is not installed" if absent else f"does not load ({first_line(error)})"
        raise TomrtError(
            f"{module} {state}. In tomrt's folder, run: pip install '.[{extra}]'"
        ) from None
