import errno
import os
import subprocess
import sys
import threading

import pytest

from tests.systems import ON_WINDOWS
from tomrt import TomrtError
from tomrt.base import system
from tomrt.base.paths import atomic_write


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "old"
    path.write_text("old")
    with pytest.raises(TomrtError, match="Free some space"), atomic_write(path) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("old", "old")]


@pytest.mark.skipif(ON_WINDOWS, reason="needs symbolic links and POSIX modes")
def test_a_write_keeps_links_and_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with atomic_write(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_kill_during_a_write_leaves_the_old_file_whole_and_a_draft_for_the_next(tmp_path):
    (tmp_path / "old").write_text("old")
    code = """
import os
from tomrt.base.paths import atomic_write
with atomic_write("old") as file:
    file.write(b"half"), file.flush(), os.kill(os.getpid(), 9)
"""
    assert abs(subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode) == 9
    assert (tmp_path / "old").read_text() == "old"
    (draft,) = tmp_path.glob(".old.*")
    os.utime(draft, (0, 0))
    with atomic_write(tmp_path / "old"):
        assert not draft.exists()


def test_a_write_outlasts_a_reader(tmp_path):
    (path := tmp_path / "old").write_text("old")
    (closing := threading.Timer(0.2, path.open().close)).start()
    with atomic_write(path) as file:
        file.write(b"new")
    closing.join()
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("old", "new")]


@pytest.mark.skipif(not ON_WINDOWS, reason="only Windows refuses to replace an open file")
def test_a_file_that_stays_open_is_kept_and_the_cure_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "REPLACE_SECONDS", 0.1)
    (path := tmp_path / "old").write_text("old")
    with path.open(), pytest.raises(TomrtError, match="close any program"), atomic_write(path):
        pass
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("old", "old")]
