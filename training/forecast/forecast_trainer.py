"""Train a forecaster on a table over time.

The first stage leaves out each series' latest periods. They decide when it stops, how much the
intervals are widened, and the summary's scores. The second stage goes on with every period.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar, cast

import msgspec
import numpy as np
import torch

from tomrt.base.errors import about
from tomrt.forecast.forecaster import Dependence, Observed, counted
from tomrt.forecast.holidays import holiday_frequency
from tomrt.forecast.window_design import WindowDesign
from tomrt.forecast.window_forecaster import WindowForecaster
from tomrt.modelfile import changes
from tomrt.modelfile.contents import Contents
from tomrt.schema.fields import Field, Number
from tomrt.schema.network import Network
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.holdout import trained_members
from tomrt.training.data.training_rows import Rows, by_member
from tomrt.training.default.stages import FIRST, LAST, VALIDATING_SHARE
from tomrt.training.family.family_trainer import family_from
from tomrt.training.forecast import validation
from tomrt.training.forecast.calibration import best_widening, optimism
from tomrt.training.forecast.dependence import dependence_of, error_covariances, lags_of
from tomrt.training.forecast.design_choice import are_doubled_by_mistake, designed, with_priors
from tomrt.training.forecast.examples import (
    ExampleMaker,
    WindowExamples,
    random_queries,
    validation_queries,
)
from tomrt.training.forecast.forecast_recipe import RECIPE
from tomrt.training.forecast.monotone_features import constrain
from tomrt.training.forecast.networks import ForecastModel, HistoryModel
from tomrt.training.forecast.panel import Panel, on_periods, rows_named
from tomrt.training.forecast.periods import periods_of
from tomrt.training.forecast.quantile_loss import ForecastObjective, UntilNoGain, forecasts
from tomrt.training.forecast.user_teacher import ForecastTeacher
from tomrt.training.forecast.validation import Validation
from tomrt.training.loop import known_embeddings
from tomrt.training.loop.budget import Budget
from tomrt.training.loop.optimiser import Projection
from tomrt.training.loop.recipe import STEP_POWER, Recipe
from tomrt.training.loop.schedule import Cosine, LinearDecay
from tomrt.training.loop.untrained import new_model
from tomrt.training.models.family_model import FamilyModel, network_of
from tomrt.training.models.tom import TOM
from tomrt.training.results.scoring import Report
from tomrt.training.results.summary import FamilyScore
from tomrt.training.run.training_run import Run

Timed = TypeVar("Timed", bound=Cosine)

# The windows that validate, those that set scales and widths, and the most periods held out. More
# are steadier and slower.
_VALIDATION_WINDOWS, _SAMPLE_WINDOWS, _MOST_HELD_PERIODS = 4_096, 2_048, 3_000


@dataclass(frozen=True)
class TrainedForecaster:
    """The result of training on one table over time."""

    # The task, with its time columns and its forecaster.
    schema: Schema
    network: Network
    validation: Validation
    steps: int
    notes: list[str]


def train_forecaster(
    dataset: Dataset, recipe: Recipe, run: Run, budget: Budget
) -> TrainedForecaster:
    """Design and train a forecaster for a dataset.

    `recipe` gives the row network's kind and size.
    """
    name, known_notes = dataset.schema.name, len(dataset.notes)
    dataset, frequency = on_periods(dataset)
    assert dataset.times
    periods = periods_of(dataset, frequency)
    rows, design = periods.rows, designed(dataset, frequency, periods, run.horizon)
    rng = run.generator(name, "panel")
    panel = Panel.of(design, rows, periods.weights, rng)
    held = _held_periods(panel)
    panel = replace(panel, design=(design := with_priors(panel, _origins(panel, held), rng)))

    trainer = _Trainer(dataset, panel, held, recipe, run)
    scored, factors, dependence, steps = trainer.train(budget.take(0.97))
    design = msgspec.structs.replace(design, dependence=dependence)
    targets = tuple(_with_factors(target, factors) for target in dataset.schema.targets)
    empty = WindowForecaster.empty(design, trainer.model.history.network(), dataset.member_count)
    times = dataset.times.fields
    schema = replace(
        dataset.schema,
        columns=dataset.schema.columns + times,
        targets=targets,
        # A row with no time is for the next period, so explanations start from that.
        background=_with_no_times(dataset.schema.background, len(times)),
        forecaster=(forecaster := empty.filled(periods.given)),
    )
    notes = [
        *dataset.notes[known_notes:],
        *_notes(dataset, design, rows, forecaster, held, run),
        *periods.notes,
        *scored.naive_warnings(),
    ]
    return TrainedForecaster(schema, network_of(trainer.model.shared), scored, steps, notes)


def _with_factors(target: Field, factors: tuple[float, ...]) -> Field:
    return (
        replace(target, conformal_factors=factors, squashed=False)
        if isinstance(target, Number)
        else target
    )


def _with_no_times(
    background: tuple[tuple[float | None, ...], ...], count: int
) -> tuple[tuple[float | None, ...], ...]:
    return (*background, *[(None,) * (len(background[0]) if background else 1)] * count)


def _held_periods(panel: Panel) -> int:
    """How many of each series' last periods validate: a horizon's worth, if it can spare that."""
    spans = np.zeros(panel.rows.members.max() + 1)
    np.maximum.at(spans, panel.rows.members, panel.periods_left + 1)
    usual = float(np.median(spans[panel.rows.members]))
    wanted = max(min(RECIPE.held_share * usual, _MOST_HELD_PERIODS), panel.design.horizon)
    return max(1, round(min(wanted, usual / 3)))


def _origins(panel: Panel, held: int) -> np.ndarray:
    """The rows that can end a window with a later row to learn from, which is not held out."""
    found = np.flatnonzero(panel.periods_left > held)
    return found if len(found) else np.arange(len(panel.rows))


def _key_codes(dataset: Dataset) -> np.ndarray:
    """Each member's code in each task column, [members, task columns], if there are several of
    those.
    """
    parts = (
        [*map(dataset.long.parts.__getitem__, dataset.long.labels)]
        if dataset.long and dataset.long.keys
        else []
    )
    codes = [np.unique(labels, return_inverse=True)[1] for labels in zip(*parts, strict=True)]
    return np.array(codes, np.intp).reshape(-1, dataset.member_count).T


class _Trainer:
    """Runs a forecaster's two stages."""

    def __init__(self, dataset: Dataset, panel: Panel, held: int, recipe: Recipe, run: Run) -> None:
        self._dataset, self._panel, self._held, self._run = dataset, panel, held, run
        design, task = panel.design, dataset.schema
        schema = design.network_schema(task)
        floors = [
            -own.origin / own.scale
            if getattr(task.targets[own.target], "non_negative", True)
            else -np.inf
            for own in design.channels
        ]
        keys = [
            i for i, c in enumerate(task.columns) if dataset.long and c.name in dataset.long.keys
        ]
        self._maker = ExampleMaker(panel, schema, np.array(floors), keys)
        self._labels = _key_codes(dataset)
        cells = len(panel.rows) * len(design.channels)
        planned = np.clip(RECIPE.effort * cells**STEP_POWER, RECIPE.least_steps, RECIPE.most_steps)
        self._steps = run.steps or int(planned)
        self._recipe = replace(
            recipe,
            learning_rate=RECIPE.learning_rate,
            matrix_rate=0,
            weight_decay=RECIPE.weight_decay,
            embedding_boost=RECIPE.embedding_boost,
            second_moment=RECIPE.second_moment,
            ema=True,
            ema_share=RECIPE.ema_share,
        )
        has_weights = dataset.whole.weights is not None
        self._teacher = ForecastTeacher(run.teaching, design, schema, has_weights)
        sample = self._examples("sample", held, _SAMPLE_WINDOWS, Budget())
        self.model, self._project = self._untrained(schema, sample, recipe)

    def _untrained(
        self, schema: Schema, sample: WindowExamples, recipe: Recipe
    ) -> tuple[ForecastModel, Projection | None]:
        run, task = self._run, self._dataset.schema
        # Offsets would only help it to overfit, but a constrained feature has nothing else.
        shape = replace(recipe.architecture, scaled_sum=False, knot_offsets=bool(task.constraints))
        if recipe.sizes:
            shape = replace(shape, depth=recipe.sizes[0][1])
        run.device_for(0)  # Its steps are too small for a GPU.
        torch.manual_seed(int(run.generator(schema.name, "weights").integers(2**62)))
        cells = sample.cells.reshape(-1, len(schema.columns))
        rows = Rows(cells, np.zeros((len(cells), len(schema.targets)), np.float32))
        shared, _ = new_model([Dataset(schema, rows, 0)], shape, recipe)
        assert not isinstance(shared, FamilyModel)
        output = shared.decoder.output if isinstance(shared, TOM) else shared.output
        for weight in output.parameters():
            weight.detach().mul_(RECIPE.output_start)
        if isinstance(shared, TOM):
            shared.sum_factor = len(schema.columns) ** -0.5
        given = (
            known_embeddings.place(run.known, [schema], shared.embeddings) if run.known else None
        )
        project = given if run.keeps_known else None
        if task.constraints and isinstance(shared, TOM):
            project = constrain(shared, self._panel.design, task, schema).projection()
        design, periods = self._panel.design, len(np.unique(self._panel.rows.periods))
        model = ForecastModel(
            design, schema, shared, HistoryModel(design.shape, sample.inputs, periods)
        )
        return model, project

    def _examples(self, purpose: str, held: int, count: int, budget: Budget) -> WindowExamples:
        rng = self._run.generator(self._dataset.schema.name, purpose)
        origins = _origins(self._panel, held)
        count = min(count, 8 * len(origins) * len(self._panel.design.channels) + 4_096)
        return self._maker.made(random_queries(self._panel, origins, count, held, rng), budget, rng)

    def _taught(self, examples: WindowExamples, held: int) -> WindowExamples:
        rng = self._run.generator(self._dataset.schema.name, "teacher", str(held))
        return self._teacher.taught(examples, (FIRST if held else LAST).teacher_rows, rng)

    def train(self, budget: Budget) -> tuple[Validation, tuple[float, ...], Dependence, int]:
        """Train, and return the validation, the quantiles' factors, the errors' dependence and the
        steps.
        """
        panel, run, left = self._panel, self._run, self._panel.periods_left
        is_held = (left > 0) & (left <= self._held)
        rng = run.generator(self._dataset.schema.name, "validation")
        asked = validation_queries(
            panel, np.flatnonzero(is_held | ~is_held.any()), _VALIDATION_WINDOWS, 0, rng
        )
        earlier = validation_queries(
            panel, _origins(panel, self._held), _SAMPLE_WINDOWS, self._held, rng
        )
        held, trained = (self._maker.made(each, Budget()) for each in (asked, earlier))

        planned = max(1, self._steps // 2)
        first = self._stage(UntilNoGain, planned, self._held, held, budget.take(0.55, "training"))
        widening, steps = optimism(self.model, trained, held), first.step

        levels, at_first = (
            self._dataset.schema.quantiles,
            widening * best_widening(self.model, trained),
        )
        factors = at_first * self.model.factors_at(levels)
        scored = validation.validated(
            self._dataset, panel, self._held, asked, held, forecasts(self.model, held), factors
        )
        in_held, in_trained = (
            error_covariances(
                self.model,
                self._maker,
                panel,
                origins,
                self._labels,
                at_first,
                rng,
            )
            for origins in (np.flatnonzero(is_held | ~is_held.any()), _origins(panel, self._held))
        )
        dependence = dependence_of(
            in_held, in_trained, lags_of(panel.design.horizon, panel.design.reach)
        )
        if run.teaching.names:
            predictions = self._teacher.predictions(held, VALIDATING_SHARE)
            scored = validation.with_teacher(scored, panel, asked, held, predictions)
        if self._steps > 1 and not run.interrupted():
            # A table that is soon overfitted gets few more steps.
            more = min(max(first.best_step, RECIPE.least_last_steps), self._steps - planned)
            steps += self._stage(
                LinearDecay, more, 0, held, budget.take(1, "training on all rows")
            ).step
            factors = widening * best_widening(self.model, trained) * self.model.factors_at(levels)
        return scored, tuple(factors.tolist()), dependence, steps

    def _stage(
        self, kind: type[Timed], steps: int, held: int, judged: WindowExamples, budget: Budget
    ) -> Timed:
        run = self._run

        def objective() -> ForecastObjective:
            count = min(RECIPE.most_windows, steps * RECIPE.windows_per_step // 2)
            examples = self._examples(f"holding out {held}", held, count, budget.take(0.25))
            return ForecastObjective(self.model, self._taught(examples, held), judged, run)

        schedule = partial(kind, steps, budget.deadline, run.processes.clock)
        return cast(
            Timed, run.train(self.model, objective, self._recipe, schedule, budget, self._project)
        )


def _notes(
    dataset: Dataset,
    design: WindowDesign,
    rows: Observed,
    forecaster: WindowForecaster,
    held: int,
    run: Run,
) -> list[str]:
    """Notes on the period, seasons, horizon and holidays that were chosen."""
    assert dataset.times
    lengths = [str(length) for length in design.season_lengths]
    seasons = f"seasons of {', '.join(lengths[:-1])} and " if len(lengths) > 1 else "a season of "
    seasons = f"{seasons}{lengths[-1]} periods" if lengths else "no season"
    horizon = f"{design.horizon} period{'s' * (design.horizon > 1)} ahead"
    found = [
        f"{dataset.times.name!r} has a period of {design.frequency.name} and {seasons}. It is "
        f"learned up to {forecaster.learned_up_to}, and validated on each task's last {held:,}",
        f"it is trained for a horizon of {horizon}"
        + " (--horizon changes that)" * (not run.horizon),
    ]
    if design.holidays:
        last = holiday_frequency(design.frequency).shown(design.holidays.last - 1)
        found.append(f"it knows {len(design.holidays.names)} holidays, up to {last}")
    if len(doubled := np.flatnonzero(are_doubled_by_mistake(design, rows))):
        found.append(
            f"averaged {counted(len(doubled))} that share their task and period with another: "
            f"{rows_named(dataset, doubled)}. Check their times"
        )
    return found


def add_trained_forecaster(
    contents: Contents,
    dataset: Dataset,
    recipe: Recipe,
    run: Run,
    report: Report,
    budget: Budget,
    taken: Collection[str],
) -> Contents:
    """Train a lone task or a family over time, and return the contents with it."""
    name = dataset.schema.name
    with about(name):
        trained = train_forecaster(dataset, recipe, run, budget)
    schema, network, validation = trained.schema, trained.network, trained.validation
    report.steps += trained.steps
    report.notes += [f"{name}: {note}" for note in trained.notes]
    if not dataset.task_column:
        report.scores[name], run.member_rows[name] = validation.scores(name), len(dataset.whole)
        return changes.with_network(contents, network, [schema])
    # Members differ by their windows, from which the history network makes their contexts.
    zeros = np.zeros((dataset.member_count, network.architecture.width), np.float32)
    family = family_from(
        dataset, schema, zeros, zeros[:1], (1.0,) * len(schema.targets), run, taken
    )
    report.families += [FamilyScore(score, family.members) for score in validation.scores(name)]
    rows_of = dict(by_member(validation.members))
    for member in trained_members(dataset.member_count, run.seed).tolist():
        own = validation.scores(family.members[member], rows_of.get(member, np.empty(0, np.intp)))
        spellings = zip(own, family.layouts[family.layout_of[member]].targets, strict=True)
        report.scores[family.members[member]] = [replace(s, target=t) for s, t in spellings]
    return changes.with_family(contents, network, family)
