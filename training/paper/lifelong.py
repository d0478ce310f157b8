"""Add a table to csMTL, by the paper's machine lifelong learning.

Cross-validation compares what the old model predicts for the rows with a new context alone, and
with a short-term network on top of that. Only if the last is clearly best does the long-term
network rehearse virtual examples: the new task's from it, and the rest from itself.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from tomrt.base.errors import TomrtError, about, listed
from tomrt.family.members import Family
from tomrt.family.schemas import FamilySchema
from tomrt.modelfile.contents import Contents
from tomrt.schema.fields import Category, are_numbers, spans, starts
from tomrt.schema.likelihoods import Likelihoods
from tomrt.schema.network import Network
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset, prepare
from tomrt.training.data.holdout import VALIDATION_SHARE
from tomrt.training.data.table import Table, as_names
from tomrt.training.data.training_rows import Rows
from tomrt.training.data.weights import or_ones
from tomrt.training.default.settings import Settings
from tomrt.training.family.frozen import FrozenNetwork
from tomrt.training.family.joining import Joiner, prior_of
from tomrt.training.family.new_members import Joining
from tomrt.training.loop.recipe import Recipe
from tomrt.training.models import eager
from tomrt.training.models.csmtl import CsMTL
from tomrt.training.models.snapshot import Snapshot
from tomrt.training.paper.consolidation import NewTask
from tomrt.training.paper.csmtl_training import with_contexts
from tomrt.training.paper.rehearsal import virtual_cells
from tomrt.training.results.scoring import Report, validation_scores
from tomrt.training.run.training_run import Run

_FOLDS = 3
_VIRTUAL_ROWS = 512
_LEAST_JUDGED_ROWS = 50
# Consolidating moves every old prediction a little, so it must remove this share of the error left.
_CLEAR_GAIN = 0.15
# Against a constant guess's error: what is no better, and a variance of predictions that is signal.
_NO_BETTER, _SIGNAL = 0.95, 0.5
_ASKED_PEERS = 8
# A known context has seen rows before, so it moves less than a new one.
_PRACTICE_SHARE = 0.5
# In a larger family, one member is not worth moving every other's predictions for.
_MOST_TAUGHT_MEMBERS = 2_000


def add_to_csmtl(
    contents: Contents,
    table: Table,
    settings: Settings,
    recipe: Recipe,
    min_skill: float | None,
    run: Run,
    report: Report,
) -> Contents:
    """The model once it has learned this table, as a new task or as practice of a known one."""
    with about(table.name):
        return _with_table(contents, table, min_skill, recipe.loss, run, report)


def _with_table(
    contents: Contents, table: Table, min_skill: float | None, loss: str, run: Run, report: Report
) -> Contents:
    old = {task.name: task for task in contents.tasks}
    first = contents.tasks[0]
    context = [column.name for column in first.context_columns]
    if as_names(table.context) not in ([], context):
        raise TomrtError(
            f"the model's context is {listed(context) or 'the task alone'}. Leave out --context."
        )
    if context and len(old) == 1:
        table = replace(table, name=first.name)  # One long table: its context tells tasks apart.
    dataset = prepare(table, run.rng, like=old.get(table.name, first))
    grown, tasks = _with_room(contents, dataset.schema)
    dataset = replace(dataset, schema=tasks[table.name])
    old_tasks = [tasks[name].first_variable for name in old]
    new_rows = _NewRows(grown.networks[0], dataset, first, old_tasks, loss, run)
    network, verdict = new_rows.learned(min_skill)
    held = dataset.validation
    predictions = Snapshot(new_rows.validated or network).predictions(
        dataset.schema, held.cells, held.members
    )
    report.scores[table.name] = validation_scores(dataset, predictions)
    report.add_notes(dataset)
    run.notes.append(
        f"{table.name}: {verdict}, as {'practice' if table.name in old else 'a new task'}"
    )
    return replace(grown, networks=(network, *grown.networks[1:]))


def consolidate_members(
    network: Network, family: Family, joining: Joining, min_skill: float | None, loss: str, run: Run
) -> tuple[Network, Family]:
    """The network and the family, once they have learned the members that a context did not suit.

    With a `min_skill`, every member that joined is judged.
    """
    old, names, rows, unsuited = joining
    is_plain = not (old.shared.quantiles or any(getattr(t, "loss", "") for t in old.shared.targets))
    if not is_plain or len(family.members) > _MOST_TAUGHT_MEMBERS:
        return network, family
    for member in range(len(names)) if min_skill is not None else np.flatnonzero(unsuited):
        row, own = family.rows[names[member]], rows.part(rows.members == member)
        family.contexts[row] = old.contexts[row] if row < len(old.members) else old.prior[0]
        with about(names[member]):
            network, family = _teach_member(network, family, row, own, min_skill, loss, run)
    return network, family


def _teach_member(
    network: Network,
    family: Family,
    row: int,
    rows: Rows,
    min_skill: float | None,
    loss: str,
    run: Run,
) -> tuple[Network, Family]:
    """Learn one member's rows, taking the family as one long table whose context is the task
    column.
    """
    mixed, count = FamilySchema.of(family), len(family.members)
    schema = Schema(family.name, mixed.columns, mixed.targets, first_variable=count, context=1)
    order, held = run.rng.permutation(len(rows)), round(VALIDATION_SHARE * len(rows))
    cells = np.pad(rows.cells, [(0, 0), (0, 1)], constant_values=row)
    whole = Rows(cells, rows.targets, rows.weights).part(order)
    dataset = Dataset(schema, whole, len(rows) - held)
    joined = with_contexts(network, family.contexts)
    taught, verdict = _NewRows(joined, dataset, schema, [count], loss, run).learned(min_skill)
    run.notes.append(f"{family.members[row]}: {verdict}")
    contexts, own = np.split(taught.weights["embeddings"], [count])
    return taught.with_variables(embeddings=own), replace(family, contexts=contexts)


class _NewRows:
    """New rows, and the ways in which a network could learn them."""

    def __init__(
        self,
        network: Network,
        dataset: Dataset,
        before: Schema,
        old_tasks: list[int],
        loss: str,
        run: Run,
    ) -> None:
        """`before` is a task as it was, without the context labels that are new."""
        self._network, self._dataset, self._whole = network, dataset, dataset.whole
        self._schema = dataset.schema
        self._before = before
        self._old_tasks = old_tasks
        self._run = run
        self._loss, self._likelihoods = loss, Likelihoods(self._schema.targets)
        self._truth = self._likelihoods.encode(self._whole.targets)
        # If the network has learned the validation rows too, one that has not.
        self.validated: Network | None = None

    def learned(self, min_skill: float | None) -> tuple[Network, str]:
        """The network, and what to tell the user. Raises TomrtError if the rows are no use."""
        old, joined, short_term, constant = self._errors()
        lead = (joined if joined.sum() < old.sum() else old) - short_term
        clear = lead.sum() > max(
            _CLEAR_GAIN * min(joined.sum(), old.sum()), 2 * lead.std() * len(lead) ** 0.5
        )
        best = short_term.sum() if clear else min(joined.sum(), old.sum())
        skill = 1 - best / max(old.sum(), 1e-12)
        verdict = f"the new rows removed {skill:.0%} of the old model's error on them"
        if min_skill is not None and not skill >= min_skill:
            raise TomrtError(
                f"{verdict}, which is not accurate enough to keep, so nothing was changed. "
                f"Give it more rows, or a --min-skill below {min_skill}."
            )
        learns_nothing = len(old) >= _LEAST_JUDGED_ROWS and best > _NO_BETTER * constant.sum()
        if min_skill is None and learns_nothing and self._expected() > _SIGNAL * constant.mean():
            raise TomrtError(
                "the model's other tasks follow these columns, but nothing learned from these rows "
                "beats a constant guess, so nothing was changed. Check the target, or pass "
                "--min-skill 0."
            )
        network, train = self._network, self._dataset.train
        if clear:
            new_task = self._new_task(self._joined(train))
            short = new_task.short_term(train, self._dataset.validation, share=0.2)
            return eager.to_network(new_task.consolidated(short)), f"{verdict}; consolidated"
        if joined.sum() >= old.sum():
            return (
                network,
                "the old model's predictions for these rows could not be bettered, and stay",
            )
        self.validated = self._joined(train)
        return self._joined(self._whole), f"{verdict}; only their own context changed"

    def _new_task(self, network: Network) -> NewTask:
        long_term = cast(CsMTL, eager.from_network(network))
        return NewTask(
            long_term, self._dataset, self._before, self._old_tasks, self._loss, self._run
        )

    def _predictions(self, network: Network, cells: np.ndarray) -> np.ndarray:
        return Snapshot(network).predictions(self._schema, cells, np.zeros(len(cells), np.intp))

    def _errors(self) -> np.ndarray:
        """Each row's cross-validated squared error, as [4, rows]. One holdout would be too noisy.

        They are the old model's, a new context's, a short-term network's, and a constant guess's.
        """
        cells, rng = self._whole.cells, self._run.rng
        found, known = np.empty((4, *self._truth.shape)), cells.copy()
        for place, column in enumerate(self._before.columns):
            if isinstance(column, Category):
                known[cells[:, place] >= column.size, place] = np.nan
        found[:3] = self._predictions(self._network, known)
        # The model's own constant: a new task may well be worth learning for its level alone.
        anywhere = virtual_cells(self._before, cells, _VIRTUAL_ROWS, rng)
        is_class = ~are_numbers(self._schema.targets)
        found[3] = self._predictions(self._network, anywhere).mean(axis=0) * is_class
        folds = rng.permutation(len(cells)) % _FOLDS
        for held in (folds == fold for fold in np.unique(folds) if len(cells) > 1):
            kept = self._whole.part(~held)
            found[1:3, held] = self._predictions(joined := self._joined(kept), cells[held])
            if len(cells) >= _LEAST_JUDGED_ROWS // 2:
                outputs = self._new_task(joined).outputs(kept, cells[held])
                found[2, held] = self._likelihoods.mean(outputs.numpy())
        errors = np.nansum(np.square(found - self._truth), axis=2)
        return np.asarray(errors * or_ones(self._whole.weights, len(cells)))

    def _owners(self, cells: np.ndarray) -> tuple[np.ndarray, list[int]]:
        """Each row's own embedding, or -1, and the old ones of its kind: tasks', or labels'."""
        schema = self._schema
        if self._old_tasks != [schema.first_variable]:
            return np.full(len(cells), schema.first_variable), self._old_tasks
        if not schema.context or not isinstance(schema.columns[-1], Category):
            return np.full(len(cells), -1), []
        first = spans(schema.context_columns)[-1].start
        owners = np.nan_to_num(first + cells[:, -1], nan=-1).astype(np.intp)
        return owners, list(range(first, first + self._before.columns[-1].size))

    def _expected(self) -> float:
        """The variance of the old tasks' predictions for these rows, each task's on its own."""
        cells, z = self._whole.cells[:_VIRTUAL_ROWS], self._network.weights["embeddings"]
        (owners, peers), frozen = self._owners(cells), FrozenNetwork(self._network, self._schema)
        own = z[owners] * (owners >= 0)[:, None]
        moves = [z[peer] - own for peer in peers[:_ASKED_PEERS]] or [own]
        predictions = [
            self._likelihoods.mean(frozen.outputs(frozen.sums(cells) + move)) for move in moves
        ]
        return float(np.var(predictions, axis=1).sum(axis=1).mean())

    def _joined(self, rows: Rows) -> Network:
        """The network with the rows' own context weights moved, about as far as their peers' lie
        apart.
        """
        schema, embeddings = self._schema, self._network.weights["embeddings"].copy()
        owners, peers = self._owners(rows.cells)
        if not (owned := owners >= 0).any():
            return self._network
        rows, owners = rows.part(owned), owners[owned]
        moved, members = np.unique(owners, return_inverse=True)
        frozen = FrozenNetwork(self._network, schema)
        prior = prior_of(embeddings[peers], frozen, rows.cells, 0 * embeddings[0])
        prior *= _PRACTICE_SHARE if set(moved) <= set(peers) else 1
        prior[0] = 0
        errors = self._predictions(self._network, rows.cells) - self._likelihoods.encode(
            rows.targets
        )
        noise = tuple(_noise(errors[:, span], members) for span in spans(schema.targets))
        joiner = Joiner(self._network, schema, prior, noise, self._loss)
        embeddings[moved] += joiner.contexts(replace(rows, members=members), len(moved))
        return self._network.with_variables(embeddings=embeddings)


def _noise(errors: np.ndarray, members: np.ndarray) -> float:
    """The squared error that is left once each member's own level is allowed for."""
    known = ~np.isnan(errors[:, 0])
    errors, members = errors[known], members[known]
    counts = np.bincount(members)
    means = (
        np.column_stack([np.bincount(members, e) for e in errors.T])
        / np.maximum(counts, 1)[:, None]
    )
    return float(
        (np.square(errors - means[members]).sum() + 1)
        / (len(errors) - np.count_nonzero(counts) + 1)
    )


def _with_room(contents: Contents, new: Schema) -> tuple[Contents, dict[str, Schema]]:
    """Add embeddings for the new task and context labels, each starting at its peers' mean."""
    network, first = contents.networks[0], contents.tasks[0]
    z, parts = network.weights["embeddings"], []
    for before, after, span in zip(
        first.context_columns, new.context_columns, spans(first.context_columns), strict=True
    ):
        parts += [z[span], np.tile(z[span].mean(axis=0), (after.size - before.size, 1))]
    tasks = {task.name: task for task in contents.tasks}
    parts.append(z[[task.first_variable for task in contents.tasks]])
    if new.name not in tasks:
        parts.append(parts[-1].mean(axis=0, keepdims=True))
        tasks[new.name] = new
    for row, name in enumerate(tasks, starts(new.context_columns)[-1]):
        tasks[name] = replace(tasks[name], columns=new.columns, first_variable=row)
    networks = (network.with_variables(embeddings=np.vstack(parts)), *contents.networks[1:])
    return Contents(networks, tuple(tasks.values())), tasks
