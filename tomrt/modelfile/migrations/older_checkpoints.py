"""What a run must keep of an earlier release, to go on from that release's checkpoint.

A checkpoint holds weights stage by stage. So the run needs networks of the same shapes, for the
same groups of tables, in the same order. All else follows today's recipe.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Resumption:
    """How a run differs from a new one. The defaults are a new one's."""

    # Changes to the fields of the default `Architecture`, and of the default family's `Recipe`.
    # With any, lone tables take that recipe too.
    architecture: Mapping[str, Any] = field(default_factory=dict)
    recipe: Mapping[str, Any] = field(default_factory=dict)
    # Whether tables with matching columns become a family, and whether csMTL's long table does.
    finds_families: bool = True
    long_table_is_family: bool = True
    chooses_links: bool = True
    # Whether a trial may choose the shared preset, and whether only saved weights tell its outcome.
    tries_shared_preset: bool = True
    reads_preset_from_weights: bool = False


def resumption_of(version: int, subsets: bool, loss: str | None) -> Resumption:
    """What a run must keep of an older recipe to resume a checkpoint of this format version.

    `subsets` and `loss` are the run's options of `fit`.
    """
    if version > 3:
        return Resumption()
    architecture, recipe = {"knot_offsets": False}, {"most_taught_rows": 6_000}
    if version == 3:
        return Resumption(architecture, recipe | {"sizes": ((16, 2), (32, 3), (64, 3), (128, 3))})
    return Resumption(
        architecture | {"width": 128, "embedding_size": 64, "fixed_knots": version == 2},
        recipe | {"sizes": (), "shares_network": True, "learning_rate": 3e-3},
        finds_families=version == 2 and not subsets and loss in (None, "cross-entropy"),
        long_table_is_family=version == 2,
        chooses_links=False,
        tries_shared_preset=version == 2,
        reads_preset_from_weights=version == 2,
    )
