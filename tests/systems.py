"""Marks for the tests that need what Windows lacks."""

import os
import sys

import pytest

ON_WINDOWS = sys.platform == "win32"
needs_forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs forks")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or /dev/full")
needs_signals = pytest.mark.skipif(ON_WINDOWS, reason="sends a signal to another process")
