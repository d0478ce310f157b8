import errno
import signal
import subprocess
import sys

import pytest

from tomrt import TomrtError
from tomrt.base.paths import atomic_write


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "old"
    path.write_text("old")
    with pytest.raises(TomrtError, match="Free some space"), atomic_write(path) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("old", "old")]


def test_a_write_keeps_links_and_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with atomic_write(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_kill_during_a_write_leaves_the_old_file_whole(tmp_path):
    (tmp_path / "old").write_text("old")
    code = """
import os
from tomrt.base.paths import atomic_write
with atomic_write("old") as file:
    file.write(b"half"), file.flush(), os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGKILL
    assert (tmp_path / "old").read_text() == "old"
