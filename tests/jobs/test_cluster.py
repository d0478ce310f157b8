"""Folders and Dask frames, on a cluster on loopback."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.dataframe
import distributed
import numpy as np
import pandas as pd
import psutil
import pytest

import tomrt
import tomrt.dask
from tests import samples
from tests.samples import numbered_birds
from tests.server.serving import wait_for
from tomrt.formats.dialect import Dialect
from tomrt.jobs import predict_folder
from tomrt.jobs.predict_file import OutputOptions
from tomrt.model.predictors import received_predictor
from tomrt.model.task import predictor_of


@pytest.fixture(scope="module")
def cluster():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as found,
        distributed.Client(found, set_as_default=False) as client,
    ):
        yield client


def compiled_tasks():
    return received_predictor.cache_info().misses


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
            psutil.Process(victim).kill()

    job = (tmp_path / "in", tmp_path / "out", OutputOptions(keep=["id"]), Dialect())
    with ThreadPoolExecutor(1) as pool:
        counts = pool.submit(
            predict_folder.predict_folder,
            predictor_of(task),
            *job,
            cluster.scheduler.address,
            report,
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
