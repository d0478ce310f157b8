"""tomrt's backends as contenders, through the public call."""

from collections.abc import Callable
from typing import Any

from tomrt.backends.interface import Backend, Options
from tomrt.bench.contest import Contender, Entry
from tomrt.bench.workloads import Workload
from tomrt.kernels.folded import Floats
from tomrt.model import Model


def contender(
    workload: Workload,
    name: str,
    backend: Backend,
    tables: bool,
    convert: Callable[[Floats], Any] | None = None,
) -> Contender:
    model = Model(workload.contents, backend, (backend.name, Options.checked()))
    task = model[workload.schema.name]
    call = task.predict_proba if workload.is_classifier else task.predict

    def answers(rows: Any) -> Any:
        found = call(rows) if workload.is_classifier else task._in_chunks(rows, lambda y: y)
        return found.cpu().numpy() if hasattr(found, "cpu") else found

    def prepare(rows: int) -> Entry:
        task._compiled()
        return Entry(call, convert or workload.users_rows, answers)

    return Contender(name, False, workload.folded_flops(tables), prepare)
