import json
from pathlib import Path

import pytest

import tomrt
from tests import samples
from tomrt.modelfile import record

QUICK = ("--steps", 3, "--width", 8, "--seed", 7)


def test_a_file_says_where_it_came_from(cli, monkeypatch):
    def inspected():
        return json.loads(cli("inspect", "model.onnx", "--json")[1])

    for name in ("birds", "meters"):
        getattr(samples, name)(60).to_csv(f"{name}.csv", index=False)
    cli("train", "birds.csv:species", *QUICK, "--tag", "git=a=b", "--tag", "by=é")
    first = inspected()
    assert (first["tags"], first["trained_at"]) == (
        {"git": "a=b", "by": "é"},
        "2023-11-14T22:13:20+00:00",
    )
    assert first["settings"].items() >= {"seed": 7, "width": 8}.items()
    assert 0 <= first["validation"]["birds"]["species"]["accuracy"] <= 1
    monkeypatch.delenv("SOURCE_DATE_EPOCH")
    cli("train", "birds.csv:species", *QUICK, "-o", "later.onnx")
    assert tomrt.load("later.onnx").checksum == first["checksum"]

    cli(
        "add", "model.onnx", "meters.csv:reading", "--steps", 3, "--tag", "by=x", "-o", "model.onnx"
    )
    grown = inspected()
    assert grown["tags"] == {"git": "a=b", "by": "x"} and list(grown["validation"]) == [
        "birds",
        "meters",
    ]
    assert grown["trained_at"] == first["trained_at"] < grown["changed_at"]
    cli("remove", "model.onnx", "birds", "-o", "model.onnx")
    assert b"birds" not in Path("model.onnx").read_bytes()
    assert "KEY=VALUE" in cli("train", "birds.csv:species", "--tag", "git")[2]


def test_an_older_file_has_a_checksum_and_no_record(cli):
    path = Path(__file__).parents[1] / "format1" / "model.onnx"
    found = json.loads(cli("inspect", path, "--json")[1])
    assert found["checksum"].encode() in path.read_bytes() and found["trained_at"] is None


@pytest.mark.parametrize(
    "text", ["", "[]", '{"tags": 1}', '{"trained_at": "\\ud800"}', '{"tags": {"a": NaN}}']
)
def test_a_damaged_record_is_refused(text):
    with pytest.raises(tomrt.TomrtError, match="record"):
        record.parse_record(text)
