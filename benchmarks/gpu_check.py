"""The GPU tests, then the GPU benchmark, into one results file. `make gpu-check` runs this."""

import subprocess
import sys
import time

from benchmarks.common import parser, save
from tomrt.backends.cuda import has_gpu
from tomrt.bench import report, workloads
from tomrt.bench.run import run
from tomrt.bench.synthetic import random_model

TESTS = ["tests/test_film_sum.py", "tests/test_gpu_backends.py", "tests/test_backends.py"]
TESTS += ["tests/test_long_runs.py::test_a_model_trained_on_a_gpu_runs_on_a_cpu"]
TEST_SECONDS, TOTAL_SECONDS = 220, 420
# Variables, outputs and depth. The targets' shape is first, in case time runs out.
SHAPES = [(30, 2, 3), (256, 10, 3), (30, 2, 10), (4, 2, 3)]


def main() -> None:
    args = parser(__doc__).parse_args()
    if not has_gpu():
        sys.exit("No NVIDIA GPU was found. `make test` runs the same kernels in the interpreter.")
    started = time.monotonic()
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *TESTS]
    try:
        tests = subprocess.run(command, capture_output=True, text=True, timeout=TEST_SECONDS)
        passed, output = tests.returncode == 0, tests.stdout + tests.stderr
    except subprocess.TimeoutExpired as late:
        passed, output = False, f"{(late.stdout or b'').decode()}\ntimed out"
    print(output)
    results = {"tests": {"passed": passed, "summary": output.strip().splitlines()[-1]}}
    try:
        tasks = [task for shape in SHAPES for task in workloads.of_model(random_model(*shape))]
        budget = TOTAL_SECONDS - (time.monotonic() - started)
        results |= run(tasks, [1, 65_536], budget=budget, seconds=0.15, places=["GPU"])
        print(report.as_text(results))
    finally:
        save(args.results / "gpu.json", results)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
