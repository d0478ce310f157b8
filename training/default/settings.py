"""The settings that a user gives `fit`: which of them go together, and how they change a recipe."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tomrt.base.errors import TomrtError, listed
from tomrt.base.limits import MAX_CLASSES
from tomrt.schema.fields import Field, Number
from tomrt.schema.likelihoods import CLASS_LOSSES, LOSSES
from tomrt.schema.network import KINDS
from tomrt.schema.tasks import has_dates
from tomrt.training.data.dataset import Dataset, narrowed
from tomrt.training.data.grouping import stated_family
from tomrt.training.data.table import Table, as_names
from tomrt.training.loop.recipe import Recipe

PRESETS = ("default", "paper", "shared")


@dataclass(frozen=True)
class Settings:
    """The user's choice of model, preset, sizes and loss. None leaves one to the recipe."""

    model: str = "tom"
    preset: str = "default"
    width: int | None = None
    depth: int | None = None
    embedding_size: int | None = None
    loss: str | None = None
    autoencode: bool = False
    subsets: bool = False
    known_embeddings: int = 0

    def __post_init__(self) -> None:
        _check_choice("model", self.model, KINDS)
        _check_choice("preset", self.preset, PRESETS)
        _check_choice("loss", self.loss or LOSSES[0], LOSSES)
        for flags, used in {
            f"--preset {self.preset}": self.preset != "default",
            "--autoencode and --subsets": self.autoencode or self.subsets,
            "--embeddings and --embedding-size": self.embedding_size is not None,
        }.items():
            if used and self.model == "csmtl":
                raise TomrtError(f"csMTL does not take {flags}. Leave that out, or use TOM.")

    @property
    def open_to(self) -> str:
        """Which tables are a family unasked: "matching", "all" or "none".

        Known embeddings may name a lone table's task, so with those there are none.
        """
        if self.preset != "default" or self.autoencode or self.known_embeddings:
            return "none"
        return "all" if self.model == "csmtl" else "matching"

    def check_tables(self, tables: Sequence[Table]) -> None:
        """Raise TomrtError if a table's options do not go with these settings."""
        for table in tables:
            if as_names(table.context) and self.model == "tom":
                raise TomrtError("a context is for csMTL. Pass --model csmtl, or leave it out.")
            is_lone_csmtl = self.model == "csmtl" and not stated_family(table)
            if table.time_column and (self.preset != "default" or self.autoencode or is_lone_csmtl):
                raise TomrtError(
                    f"{table.name}: --time-column does not go with --preset or --autoencode, or "
                    "with csMTL outside a family. Leave that out."
                )
            if stated_family(table) and (
                as_names(table.context) or self.autoencode or self.preset == "paper"
            ):
                raise TomrtError(
                    f"{table.name}: a family does not take --context, --autoencode or --preset "
                    "paper. Leave that out, or pass --no-family."
                )

    def applied(self, recipe: Recipe, is_family: bool = False) -> Recipe:
        """The recipe with these settings in it."""
        shape, sizes = recipe.architecture, recipe.sizes
        if (self.autoencode or self.known_embeddings) and not is_family:
            # One output must then tell many variables apart, or read a position from its embedding.
            # A caller may give the graph new positions, which have no knots.
            knots = shape.fixed_knots and not self.known_embeddings
            shape = replace(shape, shared_decoder=False, fixed_knots=knots, knot_offsets=False)
            if sizes:  # These have no teacher to measure a narrower network by.
                shape, sizes = replace(shape, width=128, embedding_size=64), ()
                recipe = replace(
                    recipe,
                    shares_network=True,
                    teacher_rows=0 if self.autoencode else recipe.teacher_rows,
                    learning_rate=3e-3,
                    most_rows_per_task=512,
                )
        if self.known_embeddings:  # They alone are to tell the variables apart.
            shape = replace(shape, knot_offsets=False)
        asked = {name: getattr(self, name) for name in ("width", "depth", "embedding_size")}
        asked["embedding_size"] = self.width if shape.kind == "csmtl" else self.embedding_size
        given = {
            k: v.item() if hasattr(v, "item") else v for k, v in asked.items() if v is not None
        }
        shape = replace(shape, scaled_sum=shape.scaled_sum and not is_family, **given)
        return replace(
            recipe,
            architecture=shape,
            sizes=() if self.width else tuple((w, given.get("depth", d)) for w, d in sizes),
            loss=self.loss if self.loss in CLASS_LOSSES else recipe.loss,
            autoencode=self.autoencode,
            subsets=self.subsets,
        )


def _check_choice(name: str, value: str, offered: Iterable[str]) -> None:
    if value not in offered:
        raise TomrtError(f"there is no {name} {value!r}. Choose from {listed(offered)}.")


def for_recipe(dataset: Dataset, recipe: Recipe) -> Dataset:
    """The dataset, checked against a recipe, with what the runtime must know of that in its
    schema.
    """
    # Only knots can give a far value an effect of its own.
    dataset = dataset if recipe.architecture.fixed_knots else narrowed(dataset)
    schema = dataset.schema
    recipe.architecture.check_room(schema)
    if schema.constraints and not recipe.architecture.knot_offsets:
        raise TomrtError(
            f"{schema.name}: --increasing and --decreasing need the default TOM. Leave out "
            "--model csmtl, --preset, --autoencode and --embeddings."
        )
    if recipe.autoencode and (wide := [c.name for c in schema.columns if c.size > MAX_CLASSES]):
        raise TomrtError(
            f"{schema.name}: {listed(wide)} has over {MAX_CLASSES:,} categories to predict. "
            "Name it in --drop, or leave out --autoencode."
        )
    if recipe.autoencode and has_dates(schema):
        raise TomrtError(
            f"{schema.name}: a date cannot be filled. Name it in --drop, or leave out --autoencode."
        )

    def marked(fields: tuple[Field, ...]) -> tuple[Field, ...]:
        squashed = recipe.loss == "binary-cross-entropy"
        return tuple(replace(f, squashed=squashed) if isinstance(f, Number) else f for f in fields)

    columns = marked(schema.columns) if recipe.autoencode else schema.columns
    fills = recipe.autoencode and recipe.subsets
    return dataset.with_schema(columns=columns, targets=marked(schema.targets), fills=fills)
