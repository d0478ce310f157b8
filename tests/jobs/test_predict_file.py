"""Files in many parts, folders, and a Dask cluster on loopback."""

import io
import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.dataframe
import distributed
import numpy as np
import pandas as pd
import pytest

import tomrt
import tomrt.dask
from tests import samples
from tests.server.serving import wait_for
from tomrt.formats import reading, stored, text_encoding
from tomrt.formats.source import Dialect
from tomrt.jobs import predict_folder
from tomrt.jobs.predict_file import OutputOptions


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(text_encoding, "BLOCK_BYTES", 4_000)
    monkeypatch.setattr(reading, "_PARQUET_CELLS", 1)
    monkeypatch.setattr(stored, "IN_MEMORY_BYTES", 4_000)


def numbered_birds(count):
    return samples.birds(count).assign(id=[f"{i:06}" for i in range(count)])


@pytest.mark.parametrize("source", ["csv", "parquet"])
@pytest.mark.parametrize("target", ["csv", "parquet"])
def test_rows_keep_their_order_and_their_kept_columns(cli, model_path, small_parts, source, target):
    frame = numbered_birds(1_000)
    getattr(frame, f"to_{source}")(f"birds.{source}", index=False)
    flags = ("--keep", "id,species", "--proba", "-o", f"o.{target}")
    assert cli("predict", model_path, f"birds.{source}", *flags) == (0, "", "")
    found = (
        pd.read_csv("o.csv", dtype={"id": str}) if target == "csv" else pd.read_parquet("o.parquet")
    )
    task = tomrt.load(model_path)["birds"]
    assert list(found)[:3] == ["id", "species_input", "species"]
    assert (found.id == frame.id).all() and (found.species == task.predict(frame)).all()
    np.testing.assert_allclose(found.iloc[:, 3:], task.predict_proba(frame), atol=1e-12)


def test_a_long_file_gets_one_warning_and_errors_with_their_own_row(cli, model_path, small_parts):
    frame = numbered_birds(1_000).astype({"wing": object})
    frame.loc[[5, 900], "island"] = "Atlantis"
    frame.to_csv("birds.csv", index=False)
    with pytest.warns(tomrt.UnseenCategoryWarning, match="2 in 'island'") as caught:
        tomrt.cli.predict.predict(model_path, Path("birds.csv"), output=Path("o.csv"))
    assert len(caught) == 1
    before = Path("o.csv").read_bytes()
    frame.loc[950, "wing"] = "wide"
    frame.to_csv("birds.csv", index=False)
    status, _, err = cli("predict", model_path, "birds.csv", "-o", "o.csv")
    assert status == 1 and "birds.csv: column 'wing', row 951" in err
    assert Path("o.csv").read_bytes() == before and len(list(Path().iterdir())) == 2


def test_a_table_that_is_stored_on_disk_trains_the_same_model(cli, request):
    samples.birds(1_000).to_csv("birds.csv", index=False)
    cli("train", "birds.csv:species", "--steps", 3, "--width", 8, "-o", "whole.onnx")
    request.getfixturevalue("small_parts")
    cli("train", "birds.csv:species", "--steps", 3, "--width", 8, "-o", "parts.onnx")
    assert Path("whole.onnx").read_bytes() == Path("parts.onnx").read_bytes()


def test_empty_rows_can_be_skipped(cli, model_path):
    Path("meters.csv").write_text("clock,load\n1e9,1\n,\n1e9,2\n,\n")
    _, out, err = cli("predict", model_path, "meters.csv", "--skip-empty-rows", "--keep", "load")
    assert (pd.read_csv(io.StringIO(out)).load.tolist(), err) == ([1, 2], "")


def test_a_task_that_is_sent_twice_compiles_once(model_path):
    task, frame = tomrt.load(model_path, "native", 1)["birds"], samples.birds(9)
    first, second = (pickle.loads(pickle.dumps(task)) for _ in range(2))
    assert first is second and first is not task
    np.testing.assert_array_equal(first.predict_proba(frame), task.predict_proba(frame))


@pytest.fixture(scope="module")
def cluster():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as found,
        distributed.Client(found, set_as_default=False) as client,
    ):
        yield client


def compiled_tasks():
    return tomrt.model._received_task.cache_info().misses


def test_a_dask_frame_keeps_its_index_and_each_worker_compiles_once(cluster, model_path):
    task, frame = tomrt.load(model_path, "native", 1)["birds"], numbered_birds(600)
    frame.index += 1_000
    before = cluster.run(compiled_tasks)
    lazy = tomrt.dask.predict(
        task, dask.dataframe.from_pandas(frame, npartitions=12), proba=True, keep=["id"]
    )
    found = cluster.compute(lazy).result()
    assert (found.id == frame.id).all() and (found.species == task.predict(frame)).all()
    np.testing.assert_array_equal(found.iloc[:, 2:], task.predict_proba(frame))
    assert max(count - before[worker] for worker, count in cluster.run(compiled_tasks).items()) == 1


def test_every_row_is_written_once_though_a_worker_is_killed(cluster, model_path, tmp_path):
    task, frame = tomrt.load(model_path, "native", 1)["birds"], numbered_birds(120_000)
    (tmp_path / "in").mkdir()
    for part in range(40):
        frame[3_000 * part :][:3_000].to_parquet(tmp_path / "in" / f"{part:02}.parquet")
    victim, progress = next(iter(cluster.run(os.getpid).values())), []

    def report(done, _):
        progress.append(done)
        if len(progress) == 3:
            os.kill(victim, signal.SIGKILL)

    job = (tmp_path / "in", tmp_path / "out", OutputOptions(keep=["id"]), Dialect())
    with ThreadPoolExecutor(1) as pool:
        counts = pool.submit(
            predict_folder.predict_folder, task, *job, cluster.scheduler.address, report
        ).result(120)
    found = pd.read_parquet(tmp_path / "out")
    assert counts.rows == len(found) == len(frame) and len(list((tmp_path / "out").iterdir())) == 40
    assert (found.id == frame.id).all() and (found.species == task.predict(frame)).all()
    wait_for(
        lambda: (
            len(pids := cluster.run(os.getpid, on_error="ignore")) == 2
            and victim not in pids.values()
        )
    )


@pytest.mark.parametrize("remote", [False, True])
def test_a_folder_is_written_whole_or_not_at_all(cli, cluster, model_path, remote):
    flags = ("--scheduler", cluster.scheduler.address) if remote else ()
    Path("meters/year=1").mkdir(parents=True)
    samples.meters().to_parquet("meters/year=1/a.parquet")
    assert cli("predict", model_path, "meters", "-o", "out", *flags)[0] == 0
    assert len(pd.read_parquet("out/year=1/a.parquet")) == 300
    assert "new or empty" in cli("predict", model_path, "meters", "-o", "out", *flags)[2]
    samples.birds().to_parquet("meters/z.parquet")
    status, _, err = cli("predict", model_path, "meters", "-o", "more", *flags)
    assert status == 1 and "z.parquet: no column 'clock'" in err
    assert sorted(path.name for path in Path().iterdir()) == ["meters", "out"]
