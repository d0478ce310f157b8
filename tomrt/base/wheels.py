"""Pack this installation of tomrt as a wheel, for an environment that has no index to get
it from.
"""

import zipfile
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

# In a development install, each of these lies in a folder of its own.
_PACKAGES = "tomrt", "tomrt.kernels", "tomrt.training", "tomrt.export"
_COMPILED = "tomrt.cells._readers", "tomrt.kernels._native"


def write_wheel(folder: Path) -> Path:
    """Write the wheel into a folder, and return its path.

    It suits only this platform and Python.
    """
    installed, files = distribution("tomrt"), dict[str, bytes]()
    for package in _PACKAGES:
        for file in (root := _origin(package).parent).rglob("*"):
            if file.is_file() and file.suffix not in (".pyc", ".cpp"):
                name = Path(*package.split("."), file.relative_to(root)).as_posix()
                files[name] = file.read_bytes()
    for module in _COMPILED:
        file = _origin(module)
        files[Path(*module.split(".")[:-1], file.name).as_posix()] = file.read_bytes()
    info, described = f"tomrt-{installed.version}.dist-info", installed.read_text("WHEEL") or ""
    for name in ("METADATA", "WHEEL", "entry_points.txt"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{info}/RECORD"] = "".join(f"{n},,\n" for n in (*files, f"{info}/RECORD")).encode()
    tag = next(line[5:] for line in described.splitlines() if line.startswith("Tag: "))
    folder.mkdir(exist_ok=True)
    path = folder / f"tomrt-{installed.version}-{tag}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in sorted(files.items()):
            wheel.writestr(name, data)
    return path


def _origin(module: str) -> Path:
    spec = find_spec(module)
    assert spec and spec.origin
    return Path(spec.origin)
