"""From a family's folded network to one member's, or to the one for batches that mix them."""

from dataclasses import replace

import numpy as np

from tomrt.family import Member, Mixed
from tomrt.kernels.folded import Blocks, Folded
from tomrt.schema import output_scaling, scaling


def for_member(shared: Folded, member: Member) -> Folded:
    places = list(member.places)
    sizes, starts = shared.column_sizes[places], shared.column_starts[places]
    numbers, encoder = starts[sizes == 0], shared.encoder
    labels = [row for at, size in zip(starts, sizes, strict=True) for row in range(at, at + size)]
    gain, shift = (terms.take(numbers, axis=1) for terms in (encoder.gain, encoder.shift))
    return replace(
        shared,
        column_sizes=sizes,
        column_scaling=scaling(member.columns),
        slope=shared.slope[numbers],
        intercept=shared.intercept[numbers],
        encoder=Blocks(encoder.weight, gain, shift),
        knots=None if shared.knots is None else shared.knots[numbers],
        knot_offsets=None if shared.knot_offsets is None else shared.knot_offsets[numbers],
        categories=shared.categories[labels],
        offset=shared.offset + member.family.contexts[member.row],
        target_scaling=output_scaling(member.output_fields),
    )


def for_mixed(shared: Folded, mixed: Mixed) -> Folded:
    """It reads and answers in the family's units."""
    contexts = mixed.family.contexts
    return replace(
        shared,
        column_sizes=np.append(shared.column_sizes, np.int32(len(contexts))),
        column_scaling=scaling(mixed.columns),
        categories=np.concatenate([shared.categories, contexts]),
    )
