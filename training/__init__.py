"""Train one model on many tables, in PyTorch."""

from typing import TYPE_CHECKING, Any

from tomrt.base.extras import require

require("torch", "train")

from tomrt.training.adding import add  # noqa: E402
from tomrt.training.data.table import Table  # noqa: E402
from tomrt.training.fitting import fit  # noqa: E402
from tomrt.training.removing import remove  # noqa: E402
from tomrt.training.results.trained import TrainedModel  # noqa: E402

if TYPE_CHECKING:
    from tomrt.training.estimators import TOMClassifier, TOMRegressor

__all__ = ["TOMClassifier", "TOMRegressor", "Table", "TrainedModel", "add", "fit", "remove"]


def __getattr__(name: str) -> Any:
    """scikit-learn takes a second to import, so the estimators wait until they are wanted."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require("sklearn", "train")
    from tomrt.training import estimators

    return getattr(estimators, name)
