"""One task's way from rows to predictions, which every caller shares.

    rows -> `read` -> cells -> `predictions` -> `decoders` -> labels and numbers

`run` does all three, in chunks. The server calls them apart, to answer many requests at once.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tomrt.backends.interface import Runner
from tomrt.base.errors import TomrtError
from tomrt.base.extras import require
from tomrt.cells.absent import with_absent
from tomrt.cells.containers import is_on_gpu
from tomrt.cells.derived_rows import DerivedRowReader
from tomrt.cells.notation import not_a_number
from tomrt.cells.own_rows import OwnRows
from tomrt.cells.rows import RowCounts, RowReader
from tomrt.inference.decoding import ClassDecoder, NumberDecoder, decoders_of
from tomrt.kernels.folded import Floats
from tomrt.schema.fields import Label, source_of
from tomrt.schema.tasks import Schema, autoencoding
from tomrt.schema.transforms import AroundNetwork, around_network, is_derived

Decode = Callable[[Any], Any]


def undecoded(predictions: Any) -> Any:
    return predictions


def _between(runner: Runner, around: AroundNetwork, threads: int) -> Runner:
    """The runner with a task's transforms around it, so that it goes from cells to predictions."""
    before, passes = [each.compiled(threads).apply for each in around.before], around.passes
    after = around.after.compiled(threads).apply if around.after else None

    def predictions(cells: Floats) -> NDArray[np.float64]:
        for transform in before:
            cells = transform(cells, cells)
        if passes == 1:
            found = runner.predictions(cells)
        else:
            found = runner.predictions(cells.reshape(-1, cells.shape[1] // passes))
            found = found.reshape(len(cells), passes * found.shape[1])
        return after(found, cells) if after else found

    def walk(ends: Floats, turns: NDArray[np.int32]) -> NDArray[np.float64]:
        assert runner.walk
        cells = ends.reshape(-1, ends.shape[2])
        found = runner.walk(before[0](cells, cells).reshape(ends.shape) if before else ends, turns)
        members = ends[:, 0].repeat(2 * found.shape[1], axis=0)
        flat = found.reshape(-1, found.shape[3])
        return after(flat, members).reshape(found.shape) if after else found

    converted = replace(runner, predictions=predictions, walk=walk if runner.walk else None)
    return converted if before or after else runner


class Predictor:
    """One task, ready to predict. `compile_task` gives its runner when it is first used."""

    def __init__(
        self, schema: Schema, compile_task: Callable[["Predictor"], Runner], threads: int = 1
    ) -> None:
        self.schema, self.name, self._compile = schema, schema.name, compile_task
        # None until its first use, and again if its model needs the memory.
        self.runner: Runner | None = None
        self.reader = (DerivedRowReader if is_derived(schema) else RowReader)(schema, threads)
        self.columns, self.targets = self.reader.names, [target.name for target in schema.targets]
        self.outputs = schema.prediction_count
        self._column_set = set(self.columns)
        labels = schema.own_labels
        self.own_rows = OwnRows(schema.name, schema.shared.name, labels) if labels else None
        self.decoders = decoders_of(schema)
        self.classifiers = [each for each in self.decoders if isinstance(each, ClassDecoder)]
        self.with_quantiles = [
            d for d in self.decoders if isinstance(d, NumberDecoder) and schema.quantiles
        ]
        # What a user gets: one target's own, or else a dict by target name.
        self.decode: Decode = self.decoders[0].decode
        self.probabilities: Decode = undecoded
        if len(self.decoders) > 1:
            self.decode = lambda y: {d.name: d.decode(y) for d in self.decoders}
            self.probabilities = lambda y: {d.name: d.probabilities(y) for d in self.classifiers}

    def quantiles(self, predictions: Any) -> Any:
        found = {decoder.name: decoder.quantiles(predictions) for decoder in self.with_quantiles}
        return found if len(self.decoders) > 1 else found[self.targets[0]]

    @property
    def classes(self) -> list[Label] | dict[str, list[Label]] | None:
        """The labels, shaped as `probabilities` is. None if no target is a class."""
        found = {decoder.name: list(decoder.labels) for decoder in self.classifiers}
        return found.get(self.targets[0]) if len(self.targets) == 1 else found or None

    @cached_property
    def autoencoder(self) -> "Predictor":
        """A predictor that reads and predicts every column and target, for `fill`."""
        if not self.schema.fills:
            raise TomrtError(
                f"task {self.name!r} cannot fill cells. Train it again with --autoencode."
            )
        return self.with_schema(autoencoding(self.schema))

    def compiled(self) -> Runner:
        """The task's runner, with its transforms. It is compiled if need be."""
        if (runner := self.runner) is None:
            runner, threads = self._compile(self), self.reader.threads
            # A backend's own walk takes each column for one of the network's.
            runner = replace(runner, walk=None) if self.schema.forecaster else runner
            runner = self.runner = _between(runner, around_network(self.schema, threads), threads)
        return runner

    def with_schema(self, schema: Schema) -> "Predictor":
        """A predictor for another view of the same network."""
        return Predictor(schema, self._compile, self.reader.threads)

    def with_state_of(self, schema: Schema) -> Self:
        """A predictor for the same task and members, whose forecaster has learned since."""
        assert isinstance(self.reader, DerivedRowReader)
        other = object.__new__(type(self))  # `copy` would pickle its whole network.
        vars(other).update(vars(self))
        other.schema, other.runner, other.reader = schema, None, self.reader.with_state_of(schema)
        return other

    def check_own(self, rows: Any, counts: RowCounts | None = None) -> None:
        """Raise TomrtError if this is a member, and some rows name another."""
        if self.own_rows and not (type(rows) is dict and rows.keys() == self._column_set):
            self.own_rows.check(rows, counts.rows if counts else 0)

    def with_every_column(self, rows: Any) -> Any:
        """The rows with absent columns as missing cells.

        One that a pandas index holds is not absent.
        """
        return with_absent(self.columns, self.reader.with_index(rows))

    def read(
        self, rows: Any, allow_missing: bool = False, counts: RowCounts | None = None
    ) -> Floats:
        """All the rows' cells.

        It warns of unseen categories, unless it can add them to `counts`.
        """
        self.check_own(rows, counts)
        rows = self.with_every_column(rows) if allow_missing else rows
        if (cells := self.reader.at_once(rows)) is not None:
            return cells
        chunks = [chunk for _, chunk in self.reader.in_chunks(rows, counts)[1]]
        return chunks[0] if len(chunks) == 1 else np.vstack(chunks)

    def predictions(self, cells: Floats, first_row: int = 0) -> NDArray[np.float64]:
        try:
            return (self.runner or self.compiled()).predictions(cells)
        except (FloatingPointError, OverflowError) as error:
            raise self._refusal(error, cells, first_row) from None

    def run(self, rows: Any, decode: Decode, allow_missing: bool = False) -> Any:
        """Read rows, predict, and return what `decode` makes of the predictions."""
        if self.own_rows:
            self.check_own(rows)
        if allow_missing:
            rows = self.with_every_column(rows)
        cells = self.reader.at_once(rows)
        if cells is None:
            return self.run_in_chunks(rows, decode)
        # This is `predictions`, written out: a lone row would feel one more call.
        try:
            return decode((self.runner or self.compiled()).predictions(cells))
        except (FloatingPointError, OverflowError) as error:
            raise self._refusal(error, cells, 0) from None

    def run_in_chunks(self, rows: Any, decode: Decode, counts: RowCounts | None = None) -> Any:
        """As `run`, in memory that does not grow with the rows, beyond the input and the output."""
        if is_on_gpu(rows):
            return decode(self._on_device(rows))
        count, chunks = self.reader.in_chunks(rows, counts, self.compiled().expect)
        whole: dict[str, NDArray[Any]] = {}
        for start, cells in chunks:
            found = decode(self.predictions(cells, start + (counts.rows if counts else 0)))
            several = isinstance(found, dict)
            for name, part in (found if several else {"": found}).items():
                if len(part) == count:
                    whole[name] = part
                    continue
                if name not in whole:
                    whole[name] = np.empty((count, *part.shape[1:]), part.dtype)
                whole[name][start : start + len(part)] = part
        return whole if several else whole[""]

    def _refusal(self, error: ArithmeticError, cells: Floats, first_row: int) -> TomrtError:
        """The error to show when a backend meets an infinite cell, or overflows."""
        if isinstance(error, OverflowError):
            return TomrtError("the model's weights overflow float32. Train it again.")
        row, column = np.argwhere(np.isinf(cells))[0]
        return not_a_number(
            cells[row, column], source_of(self.schema.columns[column]), first_row + row
        )

    def _on_device(self, rows: Any) -> Any:
        run = self.compiled().on_device
        if run is None:
            raise TomrtError(
                "these rows are on a GPU, and this backend reads host memory. "
                "Load the model with backend='triton-full', or copy the rows to the host."
            )
        if not self.reader.all_numbers:
            raise TomrtError(
                f"task {self.name!r} has labels, dates or times, which no tensor holds. "
                "Pass a table."
            )
        if codes := self.reader.na.numbers:
            torch = require("torch", "gpu")
            rows = (rows if isinstance(rows, torch.Tensor) else torch.from_dlpack(rows)).double()
            rows = rows.masked_fill(torch.isin(rows, rows.new_tensor(codes)), np.nan)
        return run(rows)
