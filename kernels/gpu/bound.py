"""Launch a kernel without Triton's search for it, which takes longer than a small batch does."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor


class BoundKernel:
    """A kernel bound to its last arguments. Its first ones must not be specialised on."""

    def __init__(self, kernel: Any, fixed: Sequence[Any], settings: Mapping[str, int]) -> None:
        """`settings` has its constants and the compiler's options."""
        self._kernel, self._fixed, self._settings = kernel, fixed, settings
        # The launcher would ask the driver about each tensor, and takes an address on trust.
        self._bound = [each.data_ptr() if isinstance(each, Tensor) else each for each in fixed]
        self._bound += [settings[name] for name in kernel.arg_names if name in settings]
        self._compiled: dict[torch.dtype, Any] = {}

    def launch(self, grid: tuple[int, int], dtype: torch.dtype, *first: Any) -> None:
        """Launch on the current device and stream. `dtype` is the cells', and picks the binary."""
        if (compiled := self._compiled.get(dtype)) is None:
            # The interpreter compiles nothing, and so always comes this way.
            self._compiled[dtype] = self._kernel[grid](*first, *self._fixed, **self._settings)
        else:
            compiled[(*grid, 1)](*first, *self._bound)
