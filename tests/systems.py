"""Marks for the tests that need what Windows lacks."""

import os
import sys

import pytest

from tomrt.base.system import WORKERS_SHARE_SOCKETS

ON_WINDOWS = sys.platform == "win32"
needs_forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs forks")
needs_shared_sockets = pytest.mark.skipif(not WORKERS_SHARE_SOCKETS, reason="runs several workers")
needs_signals = pytest.mark.skipif(ON_WINDOWS, reason="sends a signal to another process")
