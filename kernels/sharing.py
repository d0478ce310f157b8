"""Keep one packed copy of the weights that a network's tasks have in common."""

import weakref
from collections.abc import Callable
from typing import TypeVar

from tomrt.kernels.folded import Float32s

T = TypeVar("T")


def once_per_array(pack: Callable[[Float32s], T]) -> Callable[[Float32s], T]:
    """Cache `pack`'s result for as long as that very array lives. The array must not change."""
    packed: dict[int, T] = {}

    def shared(array: Float32s) -> T:
        if id(array) not in packed:
            packed.setdefault(id(array), pack(array))
            weakref.finalize(array, packed.pop, id(array), None)
        return packed[id(array)]

    return shared
