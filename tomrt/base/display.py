"""Text for a terminal. Users' names are shown as text, never as markup or control codes."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

# The most seconds between two lines of progress in a log.
_LONGEST_SILENCE = 20


def printable(text: str) -> str:
    """The text with each control character written as its escape."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def number(value: float) -> str:
    """A number for people: three digits, or all of its whole part."""
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 1_000 <= abs(value) < 1e12 else f"{value:#.3g}".rstrip(".")


def figures(named: Sequence[tuple[str, float]]) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in named)


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns that are never cut or wrapped, so that they can be searched and copied."""
    lines = [[printable(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(
            cell + " " * (w - cell_len(cell)) for cell, w in zip(line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def silence(stream: TextIO) -> None:
    """Point a failed stream at nothing, or Python would try to flush it again as it exits."""
    with suppress(OSError, ValueError), Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def tell(text: str) -> None:
    """Print a line on standard error. Work goes on if nobody reads it."""
    try:
        if sys.stderr is not None:
            print(text, file=sys.stderr, flush=True)
    except OSError:
        silence(sys.stderr)


@contextmanager
def progress_bar(title: str, shown: bool = True) -> Iterator[Callable[[float, str], None]]:
    """A function that shows the share done, a remark and the time left.

    A log gets a line for each fifth, and between them one every 20 seconds.
    """
    console, started = Console(stderr=True), time.monotonic()

    def remark(done: float, text: str) -> str:
        seconds = (time.monotonic() - started) * (1 - done) / max(done, 1e-9)
        left = f"{seconds / 60:.0f} min" if seconds > 100 else f"{seconds:.0f} s"
        return printable(text) + f", about {left} left" * (0.02 <= done < 1)

    if shown and (console.is_terminal or console.is_jupyter):
        text = TextColumn("{task.description}", markup=False)
        columns = (title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), text)
        with Progress(
            *columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False
        ) as bar:
            job = bar.add_task("", total=1)
            yield lambda done, text: bar.update(job, completed=done, description=remark(done, text))
        return
    reached, told = 0, started

    def log(done: float, text: str) -> None:
        nonlocal reached, told
        if shown and (int(5 * done) > reached or time.monotonic() > told + _LONGEST_SILENCE):
            reached, told = int(5 * done), time.monotonic()
            tell(f"{title}: {done:.0%}, {remark(done, text)}")

    yield log
