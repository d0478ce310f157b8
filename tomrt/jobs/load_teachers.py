"""From `--teacher MODULE:CLASS` to an estimator."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from tomrt.base.errors import TomrtError, first_line


def load_teacher(name: str) -> Any:
    """The estimator that MODULE:NAME gives, where NAME is a class, an estimator or a factory.

    The module may be in the current folder.
    """
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(name)
        return found() if isinstance(found, type) or not hasattr(found, "fit") else found
    except Exception as error:  # Whatever the user's own module raises.
        raise TomrtError(
            f"cannot make the teacher {name!r}: {first_line(error).rstrip('.')}. Install its "
            "package, and write MODULE:CLASS, as in catboost:CatBoostClassifier."
        ) from None
