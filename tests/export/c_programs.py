"""Compile a task's C++ source, and call it through ctypes."""

import ctypes
import os
import subprocess

import numpy as np

from tomrt.export import task_to_c
from tomrt.model.task import predictor_of

CC, CXX, NM = (
    os.environ.get(*each).split() for each in [("CC", "cc"), ("CXX", "c++"), ("NM", "nm")]
)
STRICT = "-std=c++17 -Wall -Wextra -Wpedantic -Wshadow -Werror -fno-exceptions -fno-rtti".split()  # noqa: SIM905


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[:4_000]
    return done.stdout


class Compiled:
    def __init__(self, model, task, folder, *flags):
        self.header, source = task_to_c(model, task, folder, "m")
        run(*CXX, *STRICT, "-c", "-fPIC", *flags, source, "-o", folder / "m.o")
        run(*CC, "-shared", folder / "m.o", "-lm", "-o", folder / "m.so")
        self.library = library = ctypes.CDLL(str(folder / "m.so"))
        library.m_code.restype = ctypes.c_double
        library.m_code.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t
        library.m_predict.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p
        library.m_answer_name.restype = library.m_column_name.restype = ctypes.c_char_p
        self.predictions = []
        while name := library.m_answer_name(len(self.predictions)):
            self.predictions.append(name.decode())

    def code(self, column, text):
        data = text if isinstance(text, bytes) else text.encode()
        return self.library.m_code(column, data, len(data))

    def predict(self, cells):
        cells = np.ascontiguousarray(cells, float)
        predictions = np.full((len(cells), len(self.predictions)), np.nan)
        return self.library.m_predict(
            cells.ctypes.data, len(cells), predictions.ctypes.data
        ), predictions

    def cells(self, task, frame):
        """As a caller makes them: each label by its code, and each date as days."""
        columns = []
        for place, field in enumerate(predictor_of(task).schema.given):
            own = frame[field.name]
            if hasattr(field, "labels"):
                own = [
                    self.code(place, "" if gap else str(x))
                    for x, gap in zip(own, own.isna(), strict=True)
                ]
            elif field.source:
                own = (own.astype("M8[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "D")
            columns.append(np.asarray(own, float))
        return np.column_stack(columns)


def python_answers(task, rows):
    """In the order of the header's."""
    predictor, parts = predictor_of(task), []
    predictions = predictor.predictions(predictor.read(rows))
    for decoder in predictor.decoders:
        parts.append(decoder.scored(predictions))
        parts += [decoder.quantiles(predictions)] if decoder in predictor.with_quantiles else []
    return np.column_stack(parts)
