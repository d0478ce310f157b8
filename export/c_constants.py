"""Numbers, arrays and text, written as C++ constants."""

import math
import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

_DTYPES = {"float": "f4", "double": "f8"}
_NOT_FINITE = {"nan": "kNan", "inf": "kInfinity", "-inf": "-kInfinity"}
_PER_LINE = 12


def literal(value: object, kind: str = "double") -> str:
    """A value as a C++ literal. Text is taken to be C++ already, and a tuple is an aggregate."""
    if isinstance(value, tuple | list):
        return "{" + ", ".join(literal(part, kind) for part in value) + "}"
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, float):
        return "nullptr" if value is None else str(value)
    if not math.isfinite(value):
        return _NOT_FINITE[str(value)]
    return f"{value:#.9g}f" if kind == "float" else repr(float(value))


def quoted(text: object) -> str:
    """A C string that is also safe in a comment, and has no trigraph."""
    escaped = re.sub(rb'[^ -~]|["\\*?]', lambda m: b"\\%03o" % m[0][0], _utf8(text))
    return f'"{escaped.decode()}"'


def _utf8(text: object) -> bytes:
    return str(text).encode(errors="backslashreplace")


class Constants:
    """Collects the definitions of constant arrays, in order, and gives each a name."""

    def __init__(self) -> None:
        self.definitions: list[str] = []

    def array(self, kind: str, values: ArrayLike) -> str:
        """Define an array of numbers, and return its name, or `nullptr` if it is empty."""
        numbers = np.asarray(values, _DTYPES.get(kind, "i8")).ravel().tolist()
        cells = [literal(number, kind) for number in numbers]
        lines = (",".join(cells[i : i + _PER_LINE]) for i in range(0, len(cells), _PER_LINE))
        return self._define(f"alignas(64) constexpr {kind}", lines) if cells else "nullptr"

    def structs(self, kind: str, each: Iterable[tuple[object, ...]], floats: str = "double") -> str:
        """Define an array of structs, and return its name, or `nullptr` if it is empty."""
        lines = [literal(fields, floats) for fields in each]
        return self._define(f"constexpr {kind}", lines) if lines else "nullptr"

    def _define(self, declaration: str, lines: Iterable[str]) -> str:
        name, body = f"k{len(self.definitions)}", ",\n".join(lines)
        self.definitions.append(f"{declaration} {name}[] = {{\n{body}}};\n")
        return name
