"""A model's tasks as the server runs them.

A family's members share one compiled engine, and a row reader wherever their columns are alike. So
they share batches, and a member costs no memory or compiling.
"""

from asyncio import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.notation import not_a_number
from tomrt.cells.own_rows import OwnRows
from tomrt.family.members import Family
from tomrt.family.schemas import MemberSchema
from tomrt.inference.predictor import Predictor
from tomrt.kernels.folded import Floats
from tomrt.model.predictors import Predictors
from tomrt.modelfile.record import Record
from tomrt.schema.fields import source_of
from tomrt.server import request_limits

# It stands for the tasks or columns past the metrics' limits.
OTHERS = "(others)"


@dataclass(frozen=True, slots=True)
class _Layout:
    """How members with the same columns read their rows, and where those go in the family's
    input.
    """

    predictor: Predictor
    # Its columns among the family's, and the family's names for them.
    places: NDArray[np.intp] | slice
    names: dict[str, str]


@dataclass(slots=True)
class ServedTask:
    """One task.

    `predictor` reads its rows and decodes its predictions, and `engine` computes them.
    """

    model: "ServedModel"
    name: str
    # What the metrics count it under.
    label: str
    predictor: Predictor
    engine: Predictor
    layout: _Layout | None = None
    member: int = 0

    def for_engine(self, cells: Floats) -> Floats:
        """The task's cells in the engine's layout: the family's columns, and then the member's
        number.
        """
        if self.layout is None:
            return cells
        wide = np.empty((len(cells), len(self.engine.schema.columns)))
        if type(self.layout.places) is not slice:
            wide.fill(np.nan)
        wide[:, self.layout.places], wide[:, -1] = cells, self.member
        return wide

    def predictions(self, wide: Floats) -> NDArray[np.float64]:
        """The engine's predictions for cells from `for_engine`.

        An error names the task's own column.
        """
        try:
            return self.engine.predictions(wide)
        except TomrtError:
            own = wide[:, self.layout.places] if self.layout else wide[:0]
            for row, place in np.argwhere(np.isinf(own))[:1]:
                name = source_of(self.predictor.schema.columns[place])
                raise not_a_number(own[row, place], name, row) from None
            raise

    def check_own(self, rows: Any) -> None:
        """Refuse rows whose task columns name another member. Most rows have no such columns."""
        family, names = self.predictor.schema.family, set(self.predictor.columns)
        is_bare = type(rows) is list and all(type(r) is dict and r.keys() == names for r in rows)
        if family and self.layout and not is_bare:
            OwnRows(self.name, family.name, family.labels_naming(self.member)).check(rows)

    def alone(self) -> Predictor:
        """The task's own predictor, for explanations, which are in a member's own units."""
        return self.model.predictors[self.name]

    def engines_name(self, column: str) -> str:
        """The family's name for one of the member's columns."""
        return self.layout.names.get(column, column) if self.layout else column


class ServedModel:
    """A model's tasks by name, each made on its first request."""

    def __init__(self, predictors: Predictors) -> None:
        self.predictors, contents = predictors, predictors.contents
        self.checksum, self.record = contents.checksum, contents.record or Record()
        self._names, self._rows = contents.names, {f: f.rows for f in contents.families}
        self._layouts: dict[tuple[Family, int], tuple[_Layout, Predictor]] = {}
        self._whole: dict[str, ServedTask] = {}
        units = [*predictors.families, *(task.name for task in contents.tasks)]
        self._labelled = set(units[: request_limits.LABELLED_TASKS])
        self.labels_members = len(predictors) <= request_limits.LABELLED_TASKS
        # Long documents about it, once they have been asked for.
        self.documents: dict[str, Future[bytes]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._names or name in self.predictors

    def task(self, name: str) -> ServedTask:
        if found := self._whole.get(name):
            return found
        if (family := self._names.get(name)) is None:
            predictor = self.predictors[name]
            label = name if name in self._labelled or self.labels_members else OTHERS
            return self._whole.setdefault(name, ServedTask(self, name, label, predictor, predictor))
        member = self._rows[family][name]
        # A reader that holds a member's own keys or periods cannot be shared.
        is_own = family.keys or family.shared.forecaster
        key = family, ~member if is_own else family.layout_of.item(member)
        layout, engine = self._layouts.get(key) or self._add_layout(key, member)
        label = name if self.labels_members else self._whole[family.name].label
        return ServedTask(self, name, label, layout.predictor, engine, layout, member)

    def _add_layout(self, key: tuple[Family, int], member: int) -> tuple[_Layout, Predictor]:
        family = key[0]
        schema = MemberSchema.of(family, member, in_own_units=False)
        places = np.array(schema.places)
        is_whole = schema.places == tuple(range(len(family.shared.columns)))
        predictor = Predictor(schema, self.predictors.compile)
        predictor.own_rows = None  # Several members share it, so each checks for itself.
        layout = _Layout(
            predictor,
            slice(-1) if is_whole else places,
            dict(family.layouts[family.layout_of[member]].columns),
        )
        if len(self._layouts) >= request_limits.READERS:
            self._layouts.clear()
        return self._layouts.setdefault(key, (layout, self.task(family.name).engine))
