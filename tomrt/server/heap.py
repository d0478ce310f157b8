"""Give an old model's memory back after a swap."""

import gc

from tomrt.base.system import trim_heap


def release() -> None:
    """Collect garbage, and return the freed heap to the system."""
    gc.collect()  # A model and its tasks refer to each other.
    trim_heap()
