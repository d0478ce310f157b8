"""Run one of Linux's programs from under Wine, which can start one but cannot wait for it.

The tests compile exported C++ for Windows in this way.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path


def for_linux(argument: object) -> str:
    text = str(argument).replace("Z:", "").replace("C:", f"{os.environ['WINEPREFIX']}/drive_c")
    return shlex.quote(text.replace("\\", "/"))


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        script, output, status = (Path(folder, name) for name in ("script", "output", "status"))
        lines = [
            f"cd {for_linux(Path.cwd())}",
            f"{' '.join(map(for_linux, sys.argv[1:]))} > {for_linux(output)} 2>&1",
            f"echo $? > {for_linux(status)}",
        ]
        script.write_bytes("\n".join(lines).encode())
        with suppress(OSError):  # Wine gives no handle of the process that it has started.
            subprocess.Popen(["Z:/bin/sh", for_linux(script)])
        deadline = time.monotonic() + 300
        while not (status.exists() and status.read_text()):
            if time.monotonic() > deadline:
                sys.exit(f"{sys.argv[1]} did not end")
            time.sleep(0.02)
        sys.stdout.buffer.write(output.read_bytes())
        return int(status.read_text())


if __name__ == "__main__":
    sys.exit(main())
