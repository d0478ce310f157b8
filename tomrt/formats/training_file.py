"""Read a whole file to train on. `tomrt train` and `Table.from_file` both come here."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tomrt.base.errors import TomrtError, about, listed
from tomrt.base.paths import PathLike
from tomrt.cells.names import positions
from tomrt.formats.dialect import Dialect
from tomrt.formats.reading import open_table
from tomrt.formats.stored import StoredTable

_POSITION = re.compile(r"(column)?[0-9]+|last|-1")


def read_training_file(
    path: PathLike, target: str | Sequence[str], dialect: Dialect
) -> tuple[StoredTable, list[str]]:
    """The table, and its targets' names. One string may name several, with commas between them."""
    parts = target.split(",") if isinstance(target, str) else list(target)
    whole = ",".join(parts)
    # A file whose target has a name has a header, so that both kinds can be trained together.
    if whole and not all(map(_POSITION.fullmatch, parts)):
        dialect = replace(dialect, header=dialect.header or None)
    with open_table(path, [whole, *parts], dialect) as source, about(path):
        header = source.header
        if not whole.strip():
            raise TomrtError(
                f"name its target, as in FILE:TARGET or with --target. "
                f"The columns are {listed(header)}."
            )
        targets = _targets([whole] if target in header else parts, header, dialect.header is False)
        return StoredTable(source.parts(range(len(header)))), targets


def _targets(names: list[str], header: list[str], unnamed: bool) -> list[str]:
    cure = "Check the spelling. If the file has no header, pass --no-header and FILE:last"
    if unnamed:
        names = [
            header[-1] if n in ("last", "-1") else f"column{n}" if n.isdigit() else n for n in names
        ]
    return [header[place] for place in positions(names, header, cure)]
