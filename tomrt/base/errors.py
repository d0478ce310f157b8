"""What tomrt raises and warns about. Each message names the cause and the cure."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class TomrtError(ValueError):
    """Bad input, a bad model file, or a backend that cannot run."""


class UnknownTaskError(TomrtError, KeyError):
    """A model has no task of that name.

    It is a KeyError too, so that a model behaves as a mapping.
    """

    def __str__(self) -> str:
        return str(self.args[0])


class UnseenCategoryWarning(UserWarning):
    """Some cells held categories that training never saw, and were taken as missing."""


def listed(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, and cut a long list short."""
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def first_line(error: BaseException) -> str:
    """The gist of another library's error, short enough to quote."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Put a file's or a table's name before any error raised inside."""
    try:
        yield
    except TomrtError as error:
        raise TomrtError(f"{subject}: {error}") from None


def unknown_task(name: str, tasks: Iterable[str]) -> UnknownTaskError:
    return UnknownTaskError(f"the model has no task {name!r}. Choose from {listed(tasks)}.")
