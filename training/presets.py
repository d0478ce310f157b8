"""Which recipes and procedures each model and preset trains by.

This is the one place that knows both the default trainer and the published methods in `paper/`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tomrt.modelfile.contents import Contents
from tomrt.modelfile.migrations.older_checkpoints import Resumption
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.table import Table
from tomrt.training.default.recipes import DEFAULT, FAMILY
from tomrt.training.default.settings import Settings
from tomrt.training.default.tiny_tables import SHARED
from tomrt.training.family.new_members import Consolidate
from tomrt.training.loop.recipe import Recipe
from tomrt.training.paper import csmtl_training, lifelong, tom_training
from tomrt.training.results.scoring import Report
from tomrt.training.run.training_run import Run


@dataclass(frozen=True)
class Preset:
    """A way to train: its recipes, and any procedures that replace the default trainer's."""

    lone: Recipe
    family: Recipe
    # Trains all the lone tables at once.
    train_lone: Callable[[Contents, Sequence[Dataset], Recipe, Run, Report], Contents] | None = None
    # Adds a table, with a least skill or none, to the one network that the lone tasks share.
    add_lone: (
        Callable[[Contents, Table, Settings, Recipe, float | None, Run, Report], Contents] | None
    ) = None
    consolidate: Consolidate | None = None


_PRESETS = {
    ("tom", "default"): Preset(DEFAULT, FAMILY),
    ("tom", "shared"): Preset(SHARED, FAMILY, add_lone=tom_training.add_by_embeddings),
    ("tom", "paper"): Preset(
        tom_training.PAPER, FAMILY, tom_training.train_paper_tom, tom_training.add_by_embeddings
    ),
    ("csmtl", "default"): Preset(
        csmtl_training.CSMTL,
        csmtl_training.FAMILY,
        csmtl_training.train_csmtl,
        lifelong.add_to_csmtl,
        lifelong.consolidate_members,
    ),
}


def preset_for(settings: Settings, resumption: Resumption | None = None) -> Preset:
    """The preset that the settings name, with the user's sizes and losses in its recipes.

    A `resumption` gives it the shapes that an older checkpoint needs.
    """
    preset = _PRESETS[settings.model, settings.preset]
    lone, family = preset.lone, preset.family
    if resumption and resumption.recipe:
        shape = replace(FAMILY.architecture, **resumption.architecture)
        older = replace(FAMILY, architecture=shape, **resumption.recipe)
        lone, family = (older if each in (DEFAULT, FAMILY) else each for each in (lone, family))
    return replace(
        preset, lone=settings.applied(lone), family=settings.applied(family, is_family=True)
    )
