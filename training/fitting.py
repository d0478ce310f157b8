"""`fit`: from users' tables to a trained model."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike

from tomrt.base.errors import TomrtError, about, listed
from tomrt.base.limits import MAX_CLASSES, MAX_TASKS
from tomrt.base.paths import PathLike
from tomrt.network import KINDS
from tomrt.schema import Field, Number, has_dates, starts, variable_names
from tomrt.training.data.dataset import Dataset, prepare
from tomrt.training.data.knots import fixed_knots
from tomrt.training.data.pooling import prepare_together
from tomrt.training.loop import known_embeddings, recipe
from tomrt.training.loop.checkpoint import Checkpoint
from tomrt.training.loop.losses import LOSSES
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.run import Run, start
from tomrt.training.models import eager
from tomrt.training.models.csmtl import CsMTL
from tomrt.training.models.tom import TOM
from tomrt.training.plans import stages
from tomrt.training.plans.paper import train_as_published
from tomrt.training.table import Table, as_names
from tomrt.training.trained import TrainedModel


def fit(
    tables: Iterable[Table],
    seed: int = 0,
    *,
    model: str = "tom",
    preset: str = "default",
    time_limit: float | None = None,
    steps: int | None = None,
    width: int | None = None,
    depth: int | None = None,
    embedding_size: int | None = None,
    loss: str | None = None,
    autoencode: bool = False,
    subsets: bool | None = None,
    embeddings: Mapping[str, ArrayLike] | None = None,
    learn_embeddings: bool = False,
    checkpoint: PathLike | None = None,
    device: str | None = None,
    progress: bool = True,
) -> TrainedModel:
    """Train one model, "tom" or "csmtl", on all the tables. docs/training.md explains each option.

    None takes the value of the `preset`, which is "default" or "paper". A run repeats exactly for
    a seed on one machine, unless `time_limit`, in seconds, cuts it short. With a `checkpoint`
    folder, the same call resumes a killed run. Ctrl-C returns the best model so far.
    """
    tables = checked_tables([tables] if isinstance(tables, Table) else list(tables))
    known = known_embeddings.checked(embeddings or {}, embedding_size)
    if known:
        embedding_size = len(next(iter(known.values())))
    subsets = autoencode if subsets is None else subsets
    only_tom = {
        "--preset paper": preset == "paper",
        "--autoencode and --subsets": autoencode or subsets,
        "--embeddings and --embedding-size": embedding_size is not None,
    }
    if model == "csmtl" and (misplaced := [flag for flag, used in only_tom.items() if used]):
        raise TomrtError(f"csMTL does not take {misplaced[0]}. Leave that out, or use TOM.")
    if model == "tom" and any(as_names(table.context) for table in tables):
        raise TomrtError("a context is for csMTL. Pass --model csmtl.")
    chosen = _recipe(model, preset, loss, width, depth, embedding_size)
    chosen = replace(chosen, autoencode=autoencode, subsets=subsets)
    if autoencode or known:
        # One output must then tell many variables apart, or read a position from its embedding.
        chosen = replace(chosen, architecture=replace(chosen.architecture, shared_decoder=False))

    with start(seed, steps, time_limit, device, progress, alone=False) as run:
        run.checkpoint = None if checkpoint is None else Checkpoint(checkpoint)
        # With known embeddings, a caller may give the graph new positions, which have no knots.
        if known or (run.checkpoint and run.checkpoint.version == 1):
            chosen = recipe.with_true_encoder(chosen)
        prepared = (prepare_together if model == "csmtl" else _prepare_apart)(tables, run.rng)
        datasets = [for_recipe(dataset, chosen) for dataset in prepared]
        settings = [run.seed, model, preset, steps, width, depth, embedding_size, loss]
        _identify(run, datasets, [*settings, autoencode, subsets, learn_embeddings], known)
        tasks = [dataset.schema for dataset in datasets]
        network = _untrained(chosen, datasets).to(run.device)
        given = known_embeddings.place(known, tasks, network.embeddings) if known else None
        train = train_as_published if chosen.as_published else stages.train
        with run.stopping_on_ctrl_c():
            contents = train(network, datasets, chosen, run, None if learn_embeddings else given)
        return run.finish(contents, datasets)


def _untrained(chosen: Recipe, datasets: Sequence[Dataset]) -> eager.Model:
    tasks = [dataset.schema for dataset in datasets]
    if chosen.architecture.kind == "csmtl":
        sizes = starts(tasks[0].primary)[-1], len(tasks[0].outputs)
        return CsMTL(chosen.architecture, tasks[-1].first_variable + 1, *sizes)
    network = TOM(chosen.architecture, tasks[-1].outputs.stop, chosen.embedding_spread)
    if network.knots is not None:
        network.knots = torch.from_numpy(fixed_knots(datasets))
    if not chosen.skip_init:
        network.open_blocks()
    return network


def _identify(
    run: Run, datasets: Sequence[Dataset], settings: list[object], known: Mapping[str, np.ndarray]
) -> None:
    """A checkpoint, or another process, must have had the same rows and settings."""
    if run.checkpoint is None and run.processes.count == 1:
        return
    names = [(d.schema.name, variable_names(d.schema.columns + d.schema.targets)) for d in datasets]
    described = [settings, names, {name: vector.tolist() for name, vector in known.items()}]
    digest = hashlib.sha256(json.dumps(described, default=int).encode())
    for rows in (part for d in datasets for part in (d.train, d.validation)):
        for column in (*rows.cells.T, *rows.targets.T):
            # Coarsely, since another machine may round the scaling another way.
            digest.update(np.nan_to_num(np.round(64 * column), nan=2**30).astype("<i4").tobytes())
    own = float(int(digest.hexdigest()[:12], 16))
    if run.processes.all_max(own) != -run.processes.all_max(-own):
        raise TomrtError("the processes have different tables or settings. Give all the same.")
    if run.checkpoint:
        run.checkpoint.fingerprint = digest.hexdigest()


def _recipe(
    model: str,
    preset: str,
    loss: str | None,
    width: int | None,
    depth: int | None,
    size: int | None,
) -> Recipe:
    choices: dict[str, tuple[str, Iterable[str]]] = {
        "model": (model, KINDS),
        "preset": (preset, recipe.PRESETS),
        "loss": (loss or LOSSES[0], LOSSES),
    }
    for name, (value, offered) in choices.items():
        if value not in offered:
            raise TomrtError(f"there is no {name} {value!r}. Choose from {listed(offered)}.")
    base = recipe.CSMTL if model == "csmtl" else recipe.PRESETS[preset]
    shape = base.architecture
    width = shape.width if width is None else width
    size = width if model == "csmtl" else shape.embedding_size if size is None else size
    shape = replace(
        shape, width=width, depth=shape.depth if depth is None else depth, embedding_size=size
    )
    return replace(base, architecture=shape, loss=loss or base.loss)


def checked_tables(tables: list[Table]) -> list[Table]:
    if not 1 <= len(tables) <= MAX_TASKS or not all(isinstance(t, Table) for t in tables):
        raise TomrtError(f"training takes from 1 to {MAX_TASKS:,} of Table(name, frame, target).")
    if not all(isinstance(table.name, str) and table.name for table in tables):
        raise TomrtError("a table has no name. Give each a name, as text.")
    if doubled := [name for name, n in Counter(table.name for table in tables).items() if n > 1]:
        raise TomrtError(
            f"more than one task is named {listed(doubled)}. Name each, as in NAME=FILE:TARGET."
        )
    return tables


def _prepare_apart(tables: Sequence[Table], rng: np.random.Generator) -> list[Dataset]:
    datasets: list[Dataset] = []
    for table in tables:
        with about(table.name):
            datasets.append(
                prepare(table, datasets[-1].schema.outputs.stop if datasets else 0, rng)
            )
    return datasets


def for_recipe(dataset: Dataset, chosen: Recipe) -> Dataset:
    """Note in the schema what the runtime must know about how the task is trained."""
    schema = dataset.schema
    chosen.architecture.check_room(schema)
    if chosen.autoencode and (wide := [c.name for c in schema.columns if c.size > MAX_CLASSES]):
        raise TomrtError(
            f"{schema.name}: {listed(wide)} has over {MAX_CLASSES:,} categories to predict. "
            "Name it in --drop, or leave out --autoencode."
        )
    if chosen.autoencode and has_dates(schema):
        raise TomrtError(
            f"{schema.name}: a date cannot be filled. Name it in --drop, or leave out --autoencode."
        )

    def marked(fields: tuple[Field, ...]) -> tuple[Field, ...]:
        squashed = chosen.loss == "binary-cross-entropy"
        return tuple(replace(f, squashed=squashed) if isinstance(f, Number) else f for f in fields)

    columns = marked(schema.columns) if chosen.autoencode else schema.columns
    fills = chosen.autoencode and chosen.subsets
    return replace(
        dataset,
        schema=replace(schema, columns=columns, targets=marked(schema.targets), fills=fills),
    )
