"""`tomrt bench --full` on three tasks of the UCI model: a narrow, a middling and a wide one."""

from pathlib import Path

from benchmarks.common import parser, save
from tomrt.bench import report
from tomrt.bench.cases import run_cases
from tomrt.bench.plot import draw_results
from tomrt.bench.workloads import FULL_ROWS, Workload
from tomrt.modelfile.reader import read_model

TASKS = ("iris", "breast-cancer-wisc-diag", "arrhythmia")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("model", type=Path, help="from `benchmarks.accuracy.uci --keep`")
    args = options.parse_args()
    contents = read_model(args.model)
    tasks = {task.name: task for task in contents.tasks}
    workloads = [Workload(contents.network_of(tasks[name]), tasks[name]) for name in TASKS]
    results = run_cases(workloads, FULL_ROWS)
    print(report.results_as_text(results))
    save(args.results / "cpu_trained.json", results)
    draw_results(results, args.results / "cpu_trained.png")


if __name__ == "__main__":
    main()
