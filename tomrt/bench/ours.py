"""tomrt's backends as contenders, through the public call."""

from collections.abc import Callable
from typing import Any

from tomrt.backends.interface import Backend, Options
from tomrt.bench.contest import Contender, Prepared
from tomrt.bench.workloads import Workload
from tomrt.inference.predictor import undecoded
from tomrt.kernels.folded import Floats
from tomrt.model.loaded import Model
from tomrt.model.predictors import Predictors


def contender(
    workload: Workload,
    name: str,
    backend: Backend,
    tables: bool,
    convert: Callable[[Floats], Any] | None = None,
) -> Contender:
    predictors = Predictors(workload.contents, backend.name, Options.checked(), backend)
    predictor, task = predictors[workload.schema.name], Model(predictors)[workload.schema.name]
    call = task.predict_proba if workload.is_classifier else task.predict

    def predictions(rows: Any) -> Any:
        found = call(rows) if workload.is_classifier else predictor.run(rows, undecoded)
        return found.cpu().numpy() if hasattr(found, "cpu") else found

    def prepare(rows: int) -> Prepared:
        predictor.compiled()
        return Prepared(call, convert or workload.users_rows, predictions)

    return Contender(name, False, workload.folded_flops(tables), prepare)
