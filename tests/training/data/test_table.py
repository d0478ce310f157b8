from pathlib import Path

import pytest

from tests import samples
from tomrt import TomrtError
from tomrt.export import to_onnx
from tomrt.training import Table, fit

ROWS = [
    f'{i % 7},5;"1,{i % 3}00";0{i % 3};{"нет" if i % 5 else "Омск"};'
    f"0{1 + i % 9}/0{1 + i % 4}/2024;{i % 2}"
    for i in range(40)
]
TEXT = "\n".join(["depth;Code;zone;town;day;y", *ROWS])


@pytest.mark.parametrize(
    ("typed", "target", "options"),
    [
        ("y --categorical code", "y", {"categorical": "code"}),
        ("y,depth --regression y", "y,depth", {"regression": "y"}),
        ("y,Code --classification Code", ["y", "Code"], {"classification": ["Code"]}),
        ("y --na нет --drop zone", "Y", {"na": "нет", "drop": ["zone"]}),
        ("last --no-header", "last", {"header": False}),
        ("6 --no-header --categorical column2", 6, {"header": False, "categorical": "column2"}),
    ],
)
def test_from_file_reads_as_the_command_does(cli, typed, target, options):
    text = TEXT.partition("\n")[2] if "header" in options else TEXT
    Path("t.csv").write_bytes(text.encode("cp1251"))
    flags = ("--encoding", "cp1251", "--dates", "mdy", "--steps", 2, "--width", 8)
    assert cli("train", *f"t.csv:{typed}".split(), *flags)[0] == 0
    table = Table.from_file("t.csv", target, encoding="cp1251", dates="mdy", **options)
    to_onnx(fit([table], steps=2, width=8, progress=False), "python.onnx")
    assert Path("python.onnx").read_bytes() == Path("model.onnx").read_bytes()
    header = ["--no-header"] * ("header" in options)
    for command in ("predict", "evaluate"):
        assert cli(command, "model.onnx", "t.csv", *flags[:2], *header)[::2] == (0, "")


def test_from_file_names_the_task_and_its_errors_after_the_file(tmp_path):
    samples.birds(9).to_csv(path := tmp_path / "birds.csv.gz", index=False)
    assert Table.from_file(path, "Species").target == ["species"]
    assert [Table.from_file(path, "species", name=n).name for n in (None, "b")] == ["birds", "b"]
    with pytest.raises(TomrtError, match=r"birds\.csv\.gz: no column 'colour'"):
        Table.from_file(path, "colour")
