"""Predict a folder of Parquet files, here or on a Dask cluster: an output file for each input."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tomrt.base.errors import TomrtError, first_line
from tomrt.base.extras import require
from tomrt.base.paths import draft_of, os_errors
from tomrt.cells.rows import RowCounts
from tomrt.formats.dialect import Dialect
from tomrt.formats.parquet import files_in, partition_of
from tomrt.inference.predictor import Predictor
from tomrt.jobs.predict_file import OutputOptions, predict_file

_CONNECT_SECONDS = 10

Job = tuple[Path, Path, OutputOptions, Dialect]


def predict_folder(
    predictor: Predictor,
    folder: Path,
    output: Path | None,
    options: OutputOptions,
    dialect: Dialect,
    scheduler: str | None,
    report: Callable[[float, str], None],
) -> RowCounts:
    """Write a folder of predictions, whole or not at all, and return the counts of what was read.

    Each file is written atomically under its input's name, so a job that runs twice, as after a
    worker's death, still leaves every row there once.
    """
    files = files_in(folder)
    outputs = [
        _beside_predictions(file, () if options.fill else predictor.targets) for file in files
    ]
    with os_errors(output or folder, "write"):
        if output is None or (output.exists() and (not output.is_dir() or any(output.iterdir()))):
            raise TomrtError(
                "a folder's predictions go to a folder. Name a new or empty one in -o."
            )
    with draft_of(output.resolve()) as draft:
        dialects = (replace(dialect, partition=tuple(partition_of(f).items())) for f in files)
        jobs = [
            (folder.resolve() / file, draft / written, options, own)
            for file, written, own in zip(files, outputs, dialects, strict=True)
        ]
        with os_errors(output, "write"):
            draft.mkdir()
            for parent in {written.parent for _, written, _, _ in jobs}:
                parent.mkdir(parents=True, exist_ok=True)
        here = (predict_file(predictor, *job) for job in jobs)
        total = RowCounts()
        with closing(
            here if scheduler is None else _on_cluster(predictor, jobs, scheduler)
        ) as results:
            for done, counts in enumerate(results, 1):
                total.rows += counts.rows
                for name, cells in counts.unseen.items():
                    total.unseen[name] += cells
                report(done / len(jobs), f"{total.rows:,} rows")
        with os_errors(output, "write"):
            _publish(draft, outputs, output.resolve())
    return total


def _beside_predictions(file: Path, targets: Sequence[str]) -> Path:
    """The output's path for an input file.

    A partition by the true target gains `_input`, or it would pass for the prediction.
    """
    folders = (
        p.replace("=", "_input=", 1) if p.split("=")[0] in targets else p for p in file.parts[:-1]
    )
    return Path(*folders, file.name)


def _publish(draft: Path, files: Sequence[Path], output: Path) -> None:
    """Move the finished folder into place, once every file is known to be in it."""
    if lost := [file for file in files if not (draft / file).is_file()]:
        raise TomrtError(f"a worker wrote {lost[0]} elsewhere. Use folders that all workers share.")
    for unfinished in draft.rglob(".*.tmp"):  # What a killed worker left.
        unfinished.unlink(missing_ok=True)
    draft.replace(output)


def _on_cluster(predictor: Predictor, jobs: Sequence[Job], address: str) -> Generator[RowCounts]:
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TomrtError(
            f"no Dask scheduler answers at {address} ({first_line(error)}). Check the address."
        ) from None
    with client:
        # As a result and not scattered, so that the scheduler can make it again if it is lost.
        sent = client.submit(_same, predictor)
        futures = [client.submit(predict_file, sent, *job, pure=False) for job in jobs]
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
        except (TomrtError, GeneratorExit):
            raise
        except Exception as error:  # Whatever the cluster or its workers' own set-up raises.
            raise TomrtError(
                f"the cluster failed ({first_line(error)}). Check that every worker has tomrt "
                "installed and enough memory."
            ) from None


def _same(predictor: Predictor) -> Predictor:
    return predictor
