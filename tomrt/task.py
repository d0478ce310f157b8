"""One table's predictor: the caller's rows in, the caller's labels and units out."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.backends.interface import Runner
from tomrt.base.errors import TomrtError
from tomrt.cells.containers import is_on_gpu
from tomrt.cells.dated_rows import DatedRowReader
from tomrt.cells.rows import RowCounts, RowReader, with_absent
from tomrt.cells.values import not_a_number
from tomrt.kernels.folded import Floats
from tomrt.schema import Category, Field, Label, Schema, autoencoding, has_dates, number_from, spans

Finish = Callable[[Any], Any]


class Task:
    """Rows are a NumPy array in the order of `columns`, a pandas, Polars or Arrow table, or dicts.

    With one target an answer is an array with one entry per row. With several, it is a dict of
    such arrays by target name. An absent column is an error, unless `allow_missing` takes it as
    unobserved.
    """

    def __init__(self, schema: Schema, compile_task: Callable[["Task"], Runner]) -> None:
        self._schema = schema
        self._compile = compile_task
        self._runner: Runner | None = None
        self._reader = (DatedRowReader if has_dates(schema) else RowReader)(schema)
        self._outputs = len(schema.outputs)
        parts = list(zip(schema.targets, spans(schema.targets), strict=True))
        classes = [(target, span) for target, span in parts if isinstance(target, Category)]
        self._classifies = bool(classes)
        self._decide: Finish
        self._probabilities: Finish
        if len(parts) == 1:
            self._decide, self._probabilities = _decider(schema.targets[0]), lambda answers: answers
        else:
            deciders = [(target.name, span, _decider(target)) for target, span in parts]
            self._decide = lambda y: {name: decide(y[:, span]) for name, span, decide in deciders}
            self._probabilities = lambda y: {target.name: y[:, span] for target, span in classes}

    @property
    def name(self) -> str:
        return self._schema.name

    @property
    def columns(self) -> list[str]:
        return list(self._reader.names)

    @property
    def targets(self) -> list[str]:
        return [target.name for target in self._schema.targets]

    @property
    def classes(self) -> list[Label] | dict[str, list[Label]] | None:
        """The labels, in the order of `predict_proba`. None if no target is a class."""
        found = {t.name: list(t.labels) for t in self._schema.targets if isinstance(t, Category)}
        return found.get(self.targets[0]) if len(self.targets) == 1 else found or None

    def predict(self, rows: Any, *, allow_missing: bool = False) -> Any:
        """Each row's most likely label, or its number."""
        if allow_missing:
            rows = with_absent(self.columns, rows)
        cells = self._reader.at_once(rows)
        if cells is None:
            return self._in_chunks(rows, self._decide)
        return self._decide(self._answers(cells, 0))

    def predict_proba(self, rows: Any, *, allow_missing: bool = False) -> Any:
        """Each row's probability of each class, as [rows, classes]."""
        if not self._classifies:
            raise TomrtError(
                f"task {self.name!r} predicts a number, so it has no probabilities. Use predict."
            )
        if allow_missing:
            rows = with_absent(self.columns, rows)
        cells = self._reader.at_once(rows)
        if cells is None:
            return self._in_chunks(rows, self._probabilities)
        return self._probabilities(self._answers(cells, 0))

    def fill(self, rows: Any) -> dict[str, NDArray[Any]]:
        """Every column and target by name, with each missing cell predicted from the row's others.

        The task must have been trained with `autoencode`. The targets are optional in `rows`.
        """
        from tomrt.inference.filling import fill  # It imports pyarrow, which takes a while.

        return fill(self._autoencoder, len(self.columns), rows)[0]

    @cached_property
    def _autoencoder(self) -> "Task":
        if not self._schema.fills:
            raise TomrtError(
                f"task {self.name!r} cannot fill cells. Train it again with --autoencode."
            )
        return Task(autoencoding(self._schema), self._compile)

    def __repr__(self) -> str:
        return f"<Task {self.name!r}: {len(self.columns)} columns -> {', '.join(self.targets)}>"

    def _compiled(self) -> Runner:
        self._runner = runner = self._runner or self._compile(self)
        return runner

    def _answers(self, cells: Floats, first_row: int) -> NDArray[np.float64]:
        try:
            return (self._runner or self._compiled()).answers(cells)
        except FloatingPointError:
            row, column = np.argwhere(np.isinf(cells))[0]
            raise not_a_number(cells[row, column], self.columns[column], first_row + row) from None
        except OverflowError:
            raise TomrtError("the model's weights overflow float32. Train it again.") from None

    def _in_chunks(self, rows: Any, finish: Finish, counts: RowCounts | None = None) -> Any:
        """Memory beyond the input and the output stays flat in the number of rows."""
        if is_on_gpu(rows):
            return finish(self._on_device(rows))
        count, chunks = self._reader.in_chunks(rows, counts)
        self._compiled().expect(count)
        whole: dict[str, NDArray[Any]] = {}
        for start, cells in chunks:
            found = finish(self._answers(cells, start + (counts.rows if counts else 0)))
            several = isinstance(found, dict)
            for name, part in (found if several else {"": found}).items():
                if len(part) == count:
                    whole[name] = part
                    continue
                if name not in whole:
                    whole[name] = np.empty((count, *part.shape[1:]), part.dtype)
                whole[name][start : start + len(part)] = part
        return whole if several else whole[""]

    def _on_device(self, rows: Any) -> Any:
        run = self._compiled().on_device
        if run is None:
            raise TomrtError(
                "these rows are on a GPU, and this backend reads host memory. "
                "Load the model with backend='triton-full', or copy the rows to the host."
            )
        if not self._reader.all_numbers:
            raise TomrtError(
                f"task {self.name!r} has labels or dates, which no tensor holds. Pass a table."
            )
        return run(rows)


def _decider(target: Field) -> Finish:
    """From one target's answers, an array or a tensor, to its predictions."""
    if not isinstance(target, Category):
        return lambda answers: number_from(target, answers[:, 0])
    text = isinstance(target.labels[0], str)
    labels = np.array(target.labels, dtype=object if text else None)

    def decide(probabilities: Any) -> Any:
        best = probabilities.argmax(1)
        if type(best) is np.ndarray:
            return labels.take(best)
        if text:
            return labels[best.cpu().numpy()]
        import torch

        return torch.as_tensor(labels, device=best.device)[best]

    return decide
