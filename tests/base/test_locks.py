"""No change to a model's file is lost."""

import os
import shutil
import subprocess
import sys

import pytest

import tomrt
from tests.forecast.panel import LATER
from tests.systems import ON_WINDOWS
from tomrt.base.paths import atomic_write

HOLDER = """
import sys
from tomrt.base.locks import locked
from tomrt.base.paths import atomic_write
with locked(sys.argv[1]), atomic_write(sys.argv[1]) as file:
    file.write(b"half"), file.flush(), print(flush=True), input()
"""


def test_changes_at_once_all_take_effect(sales_path, tmp_path):
    path, stores = shutil.copy(sales_path, tmp_path / "m.onnx"), LATER[0].groupby("store")
    commands = [["remove", path, "store5/item7"]]
    for store, rows in list(stores)[:3]:
        rows.to_csv(tmp_path / f"{store}.csv", index=False)
        commands.append(["learn", path, tmp_path / f"{store}.csv"])
    running = [subprocess.Popen([sys.executable, "-m", "tomrt", *c, "-o", path]) for c in commands]
    assert [each.wait(200) for each in running] == [0] * 4
    with pytest.warns(UserWarning, match=r"unknown tasks.*: 1; .*no forecasts: 21"):
        tomrt.load(path)["sales"].predict(LATER[0])


def test_a_model_is_not_saved_over_a_change_that_it_has_not_seen(sales_path, tmp_path):
    path = shutil.copy(sales_path, tmp_path / "m.onnx")
    first, second = tomrt.load(path), tomrt.load(path)
    for week in LATER[:2]:
        first["sales"].learn(week)
        first.save(path)
    with pytest.raises(tomrt.TomrtError, match=r"has changed since.*Load it again"):
        second.save(path)
    assert tomrt.load(path).checksum == first.checksum


def test_a_killed_writer_frees_the_lock_and_the_next_clears_its_draft(sales_path, tmp_path):
    path, pipe = tmp_path / "m.onnx", subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], stdin=pipe, stdout=pipe) as holder:
        holder.stdout.readline()
        with atomic_write(path):
            pass
        assert len(list(tmp_path.glob(".*.tmp"))) == 1  # A live writer's draft stays.
        holder.kill()
    if ON_WINDOWS:  # There a draft is left alone for some seconds.
        os.utime(*tmp_path.glob(".*.tmp"), (0, 0))
    tomrt.load(sales_path).save(path)
    assert not list(tmp_path.glob(".*.tmp")) and len(tomrt.load(path)) == 35
