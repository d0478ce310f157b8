"""Find a family's members from the labels in its task columns, and name them as tasks."""

import math
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, listed
from tomrt.base.limits import MAX_MEMBERS
from tomrt.cells.columns import to_codes
from tomrt.cells.label_counts import Column, count_labels, merged_spellings, typed
from tomrt.cells.labels import LabelCodes
from tomrt.cells.values import loose_label
from tomrt.family.members import Family
from tomrt.schema.fields import Category

# Between the parts of a member's label.
SEPARATOR = "/"


def _check_count(name: str, count: int) -> None:
    if count > MAX_MEMBERS:
        raise TomrtError(
            f"{name!r} names {count:,} tasks, and the limit is {MAX_MEMBERS:,}. "
            "Train them in several models."
        )


def member_labels(column: Column, notes: list[str]) -> tuple[list[str], NDArray[np.intp]]:
    """A task column's labels in the order that they first occur, and each row's place in those."""
    counts = count_labels(column.array)
    _check_count(column.name, len(counts))
    # pandas turns whole numbers into floats beside a gap.
    labels = [
        str(int(label) if isinstance(label, float) and label.is_integer() else label)
        for label in merged_spellings(column, counts, notes)
    ]
    whole = {f"{label}.0" for label in labels if label.lstrip("-").isdigit()}
    labels = [label for label in labels if label not in whole]
    codes = to_codes(column.array, LabelCodes(labels, are_identifiers=True))
    if not (named := codes >= 0).all():
        raise TomrtError(
            f"column {column.name!r}, row {column.rows[named.argmin()] + 1}: it names no task. "
            "Fill the cell, or remove the row."
        )
    used, first, members = np.unique(codes, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return [labels[int(code)] for code in used[order]], np.argsort(order)[members]


def known_among(known: Sequence[str], labels: Sequence[str], notes: list[str]) -> list[int]:
    """Each label's place among the `known` ones, or -1. Labels that only look alike get a note."""
    codes, written = LabelCodes(known, True), set(labels)
    places, taken, apart = [], [], []
    for label in labels:
        place = int(code) if (code := codes.code(label)) >= 0 else -1
        # A table that has both spellings means two tasks.
        if place >= 0 and known[place] != label:
            place = -1 if known[place] in written else place
            taken += [f"{label!r} as {known[place]!r}"] * (place >= 0)
        if place < 0 and loose_label(label) in codes.by_value.loose:
            apart.append(label)
        places.append(place)
    if taken:
        notes.append(f"took the task {', '.join(taken[:3])}{', and so on' * (len(taken) > 3)}")
    if apart:
        notes.append(f"{listed(apart, 3)} looks like another task's label, and is a new task")
    return places


def task_names(family: str, labels: Sequence[str], taken: Container[str]) -> list[str]:
    """A task name for each label: the label, or FAMILY.LABEL if another task has that name."""
    prefix = f"{family}."
    names = [
        prefix + label if label in taken or label == family or label.startswith(prefix) else label
        for label in labels
    ]
    if doubled := next((name for name in names if name in taken), None):
        raise TomrtError(f"more than one task is named {doubled!r}. Rename one.")
    return names


def members_of(
    columns: Sequence[Column], notes: list[str]
) -> tuple[dict[str, tuple[str, ...]], NDArray[np.intp]]:
    """Each member's label with its part in each task column, and then each row's member."""
    labels, codes = zip(*(member_labels(column, notes) for column in columns), strict=True)
    members = codes[0]
    for own, more in zip(labels[1:], codes[1:], strict=True):
        _, first, members = np.unique(
            members * len(own) + more, return_index=True, return_inverse=True
        )
        members = np.argsort(np.argsort(first))[members]
    first = np.unique(members, return_index=True)[1]
    _check_count(",".join(column.name for column in columns), len(first))
    each = (
        [own[code] for code in more[first].tolist()]
        for own, more in zip(labels, codes, strict=True)
    )
    found: dict[str, tuple[str, ...]] = {}
    for parts in zip(*each, strict=True):
        if found.setdefault(label := SEPARATOR.join(parts), parts) != parts:
            raise TomrtError(f"{parts} and {found[label]} would both be {label!r}. Rename one.")
    return found, members


def with_keys(family: Family, keys: Sequence[Category], parts: Sequence[Sequence[str]]) -> Family:
    """The family with codes for its last members, whose labels in the task columns are `parts`.

    The `keys` gain any labels that they lack.
    """
    grown, codes = [], []
    for key, own in zip(keys, zip(*parts, strict=True), strict=True):
        known, labels = list(map(str, key.labels)), list(dict.fromkeys(own))
        new = [x for x, at in zip(labels, known_among(known, labels, []), strict=True) if at < 0]
        grown.append(Category(key.name, tuple(typed([*known, *new]))) if new else key)
        lookup = LabelCodes(grown[-1].labels, are_identifiers=True)
        codes.append([lookup.code(label) for label in own])
    if math.prod(key.size for key in grown) >= 2**62:
        raise TomrtError(
            "the task columns have too many labels together. Join some into one column."
        )
    first = family.key_codes.reshape(-1, len(keys))[: len(family.members) - len(parts)]
    key_codes = np.vstack([first, np.array(codes, np.intp).T])
    return replace(family, keys=tuple(grown), key_codes=key_codes)
