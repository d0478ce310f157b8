"""Import the optional libraries, or say how to get them."""

import importlib
from types import ModuleType

from tomrt.base.errors import TomrtError, first_line
from tomrt.base.system import cure_for_library


def require(module: str, extra: str) -> ModuleType:
    """Import a module. Raises TomrtError, naming the `extra` that has it, if that fails."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == module
        state = "is not installed" if absent else f"does not load ({first_line(error)})"
        cure = cure_for_library(error) or f'In tomrt\'s folder, run: pip install ".[{extra}]"'
        raise TomrtError(f"{module} {state}. {cure}") from None
