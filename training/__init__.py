"""Train one model on many tables, in PyTorch."""

from tomrt.extras import require

require("torch", "train")

from tomrt.training.adding import add  # noqa: E402
from tomrt.training.fitting import fit  # noqa: E402
from tomrt.training.table import Table  # noqa: E402
from tomrt.training.trained import TrainedModel  # noqa: E402

__all__ = ["Table", "TrainedModel", "add", "fit"]
