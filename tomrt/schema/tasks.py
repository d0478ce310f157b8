"""A task's schema: its columns and targets, and how they map to its network's variables."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.folded import Floats, Folded
from tomrt.kernels.transform import Transform
from tomrt.schema.fields import Category, Field, Label, Number, error_scale_field, source_of, starts

if TYPE_CHECKING:
    from tomrt.family.members import Family
    from tomrt.forecast.forecaster import Forecaster


@dataclass(frozen=True)
class Schema:
    """One task's columns and targets, and where its variables lie in its network.

    This class is a lone task. Each other kind of task is a subclass, which overrides the methods
    under "What each kind of task says for itself": see family/schemas.py.

    Under TOM the variables are consecutive embeddings: inputs, then outputs. Under csMTL
    `first_variable` is the task's own embedding, and its last `context` columns are context too.
    """

    name: str
    columns: tuple[Field, ...]
    targets: tuple[Field, ...]
    network: int = 0
    first_variable: int = 0
    context: int = 0
    # Whether it was trained to predict any of its fields from any others.
    fills: bool = False
    # The words that its training file used for a missing cell, which later files may use too.
    na: tuple[str, ...] = ()
    # If it has any, each numeric target has one more output after all the targets': the logarithm
    # of its error scale.
    quantiles: tuple[float, ...] = ()
    # What explanations start from: for each column, as many scaled cells. None is a missing one.
    background: tuple[tuple[float | None, ...], ...] = ()
    # Only for a task over time. The network then reads its features, in place of the columns.
    forecaster: "Forecaster | None" = None
    family: "Family | None" = dataclasses.field(default=None, repr=False, kw_only=True)

    @property
    def given(self) -> tuple[Field, ...]:
        """The columns that a user's rows must have. All of the task's own are made from them."""
        found: dict[str, Field] = {}
        for column in self.columns:
            name = source_of(column)
            found.setdefault(name, column if name == column.name else replace(column, name=name))
        unread = {*self.past_only_columns, *(self.columns[at].name for at in self.constant_codes)}
        return tuple(column for column in found.values() if column.name not in unread)

    @property
    def constraints(self) -> dict[str, int]:
        """By name, each monotone column's direction: 1 for increasing, and -1 for decreasing."""
        return {c.name: c.monotone for c in self.columns if isinstance(c, Number) and c.monotone}

    def names_at(self, places: Sequence[int]) -> list[str]:
        """The names of the user's columns that lie at these places of the `shared` ones."""
        return [
            source_of(c) for c, at in zip(self.columns, self.places, strict=False) if at in places
        ]

    @property
    def past_only_columns(self) -> list[str]:
        """The columns that are known only afterwards. Learning reads them; predicting does not."""
        return self.names_at(self.forecaster.design.past_only) if self.forecaster else []

    @property
    def optional_columns(self) -> list[str]:
        """The columns that rows may lack: the one that says whether there is stock."""
        place = self.forecaster.design.available if self.forecaster else -1
        return self.names_at([place] * (place >= 0))

    @property
    def time_columns(self) -> list[str]:
        """The column that holds a forecaster's times, or those that hold their parts."""
        if not self.forecaster:
            return []
        first = self.forecaster.design.known_columns
        places = range(first, first + len(self.forecaster.design.time_parts))
        return [self.columns[self.places.index(place)].name for place in places]

    @property
    def for_network(self) -> "Schema":
        """The task as its network sees it. Only a forecaster's differs from the task itself."""
        return self.forecaster.design.network_schema(self) if self.forecaster else self

    @property
    def prediction_count(self) -> int:
        """How many numbers a backend gives for a row: with a forecaster's quantiles, or error
        scales.
        """
        if not self.forecaster:
            return len(self.outputs)
        return sum(t.size + len(getattr(t, "conformal_factors", ())) for t in self.targets)

    @property
    def output_fields(self) -> tuple[Field, ...]:
        """The targets, and then an error scale for each that has quantiles."""
        numbers = (t for t in self.targets if isinstance(t, Number) and t.conformal_factors)
        return (*self.targets, *map(error_scale_field, numbers))

    @property
    def primary(self) -> tuple[Field, ...]:
        """The columns that are no csMTL context."""
        return self.columns[: len(self.columns) - self.context]

    @property
    def context_columns(self) -> tuple[Field, ...]:
        return self.columns[len(self.primary) :]

    @property
    def inputs(self) -> range:
        """The input variables, as rows of the network's embeddings."""
        return range(self.first_variable, self.first_variable + starts(self.columns)[-1])

    @property
    def outputs(self) -> range:
        """The output variables, as rows of the network's embeddings."""
        return range(self.inputs.stop, self.inputs.stop + starts(self.output_fields)[-1])

    # What each kind of task says for itself.

    @property
    def shared(self) -> "Schema":
        """The task that its network was trained on: itself, or what its family's members share."""
        return self.family.shared if self.family else self

    @property
    def places(self) -> Sequence[int]:
        """Where each of its columns is among the `shared` ones."""
        return range(len(self.shared.columns))

    @property
    def members(self) -> tuple[str, ...]:
        """The tasks that its rows choose among. If there are any, its last column says which."""
        return ()

    @property
    def series(self) -> NDArray[np.intp]:
        """The members that it predicts for, numbered as in its family. A lone task is member 0."""
        return np.zeros(1, np.intp)

    @property
    def task_columns(self) -> list[str]:
        """The user's columns that say which member a row is for. They are the last of `given`."""
        return []

    @property
    def keys(self) -> tuple[Category, ...]:
        """The `task_columns` with their labels, if it takes several to name a member."""
        return ()

    @property
    def key_codes(self) -> NDArray[np.intp]:
        """[series, task columns]: the code of each one's label in each of the `task_columns`."""
        return np.empty((1, 0), np.intp)

    @property
    def constant_codes(self) -> dict[int, int]:
        """By place, the columns that no user gives since their label's code is always the same."""
        return {}

    @property
    def own_labels(self) -> dict[str, list[Label]]:
        """For each column that could name another task, the labels that name this one."""
        return {}

    @property
    def to_shared_units(self) -> Transform | None:
        """What takes its cells to the units of the `shared` columns, if they differ by row."""
        return None

    @property
    def to_own_units(self) -> Transform | None:
        """The inverse of `to_shared_units`."""
        return None

    @property
    def predictions_to_own_units(self) -> Transform | None:
        """What takes its network's predictions to each row's own units, if they differ by row."""
        return None

    def to_shared_columns(self, cells: Floats) -> Floats:
        """Lay its cells out as the `shared` columns, with NaN in those that it lacks."""
        return cells

    def from_shared_columns(self, cells: Floats, series: Floats) -> Floats:
        """Its own cells, from the `shared` columns and each row's place among its `series`."""
        return cells

    def series_of(self, cells: Floats) -> NDArray[np.intp]:
        """Each row's place among its `series`, or -1 for a member that it does not know."""
        return np.zeros(len(cells), np.intp)

    def folded_from(self, shared: Folded) -> Folded:
        """Its own folded network, made from that of the `shared` task."""
        return shared

    def with_forecaster(self, forecaster: "Forecaster") -> "Schema":
        """The same task with another state of its `series`."""
        return replace(self, forecaster=forecaster)

    def compiles_like(self, other: "Schema") -> bool:
        """Whether both would compile to the same arrays, given the same weights."""
        return type(self) is type(other) and (
            replace(self.for_network, network=other.network) == other.for_network
        )


@dataclass(frozen=True)
class Autoencoding(Schema):
    """A view of a task whose outputs are all of its variables."""

    @property
    def outputs(self) -> range:
        return range(self.first_variable, self.first_variable + starts(self.targets)[-1])


def autoencoding(task: Schema) -> Autoencoding:
    """The view of a task that predicts every column and target, which `fill` uses."""
    fields = task.columns + task.targets
    observed = fields if task.fills else task.columns
    return Autoencoding(task.name, observed, fields, task.network, task.first_variable, na=task.na)


def has_dates(task: Schema) -> bool:
    return any(isinstance(column, Number) and column.source for column in task.given)


def extra_names(task: Schema) -> dict[str, str]:
    """For each target with probabilities or quantiles, a name for that tensor that no
    column has.
    """
    taken, names = {source_of(field) for field in task.columns + task.targets}, {}
    for target in task.targets:
        if isinstance(target, Category) or target.conformal_factors:
            name = (
                f"{target.name}_{'probabilities' if isinstance(target, Category) else 'quantiles'}"
            )
            while name in taken:
                name += "_"
            taken.add(name)
            names[target.name] = name
    return names
