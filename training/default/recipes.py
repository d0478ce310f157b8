"""The default recipes of a lone table and of a family. docs/training.md gives the reasons."""

from dataclasses import replace

from tomrt.schema.network import Architecture
from tomrt.training.loop.recipe import NARROW_NETWORK, Sizing

DEFAULT = replace(
    NARROW_NETWORK,
    architecture=Architecture(32, 3, 32, shared_decoder=True, fixed_knots=True, knot_offsets=True),
    sizes=((16, 2), (32, 2), (64, 2), (128, 3)),
    sizing=Sizing((0.02, 0.1), (0.04, 0.06), 0.015, gain_power=1.3, prunes_knots=True),
    shares_network=False,
    teacher_rows=30_000,
    small_table_steps=1_000,
    # More would blur what it learns of whole rows.
    least_hidden_cells=0.004,
    sparsity=0.001,
)
# Its teachers are smooth, and its members teach each other. One that joins may need any knot.
FAMILY = replace(
    DEFAULT,
    sizing=Sizing(),
    teacher_rows=12_000,
    effort=0.8,
    small_table_steps=0,
    least_hidden_cells=0.01,
)
