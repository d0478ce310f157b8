"""Find the positive class, the one that matters to the user, among a task's targets."""

from collections.abc import Sequence
from dataclasses import replace

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.labels import LabelCodes
from tomrt.schema.fields import Category, Field, Label


def positive_labels(given: Label | Sequence[Label] | None) -> list[Label]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]  # type: ignore[list-item]


def codes_of(label: Label, targets: Sequence[Field], flag: str) -> dict[str, int]:
    """The label's code in each target that has it, of which there must be one."""
    classes = [target for target in targets if isinstance(target, Category)]
    if not classes:
        names = listed(target.name for target in targets)
        raise TomrtError(
            f"{flag} names a class, and {names} is a number. Leave it out, or train with "
            "--classification."
        )
    codes = {target.name: LabelCodes(target.labels).code(label) for target in classes}
    if not (found := {name: int(code) for name, code in codes.items() if code >= 0}):
        known = listed(dict.fromkeys(label for target in classes for label in target.labels))
        raise TomrtError(f"{flag} names {label!r}, which is no class. Choose from {known}.")
    return found


def with_positive(targets: tuple[Field, ...], labels: Sequence[Label]) -> tuple[Field, ...]:
    """The targets, with each label as the positive class of every one that has it."""
    chosen: dict[str, int] = {}
    for label in labels:
        for name, code in codes_of(label, targets, "--positive").items():
            if chosen.setdefault(name, code) != code:
                raise TomrtError(f"--positive names two classes of {name!r}. Choose one.")
    return tuple(
        replace(t, positive=chosen[t.name]) if isinstance(t, Category) and t.name in chosen else t
        for t in targets
    )
