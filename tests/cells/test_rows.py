"""Every form of rows gives the same answers, and a bad one a clear error."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tomrt
from tests import samples
from tomrt.cells.columns import try_numbers
from tomrt.cells.labels import UNSEEN, LabelCodes
from tomrt.cells.rows import RowCounts, RowReader
from tomrt.cells.values import to_number
from tomrt.model.task import predictor_of

pl = pytest.importorskip("polars")
BIRD = {"wing": 25.0, "island": "South", "mass": 4000, "ringed": True}

FORMS = {
    "reordered, with extras": lambda f: f.assign(extra="x").iloc[:, ::-1],
    "respelled": lambda f: f.rename(columns=lambda name: f" {name.upper()}"),
    "odd index": lambda f: f.set_axis(np.arange(len(f))[::-1] * 2),
    "nullable": lambda f: f.convert_dtypes(),
    "objects": lambda f: f.astype(object),
    "categorical": lambda f: f.astype({"island": "category", "mass": "category"}),
    "text": lambda f: f.map(lambda cell: "NA" if pd.isna(cell) else f" {cell} "),
    "arrow": lambda f: pa.Table.from_pandas(f),
    "arrow batch": lambda f: pa.RecordBatch.from_pandas(f),
    "polars": lambda f: pl.from_pandas(f),
    "polars categorical": lambda f: pl.from_pandas(f).cast({"island": pl.Categorical}),
    "dicts": lambda f: f.to_dict("records"),
    "nullable dicts": lambda f: [dict(row) for _, row in f.convert_dtypes().iterrows()],
    "dict of lists": lambda f: f.to_dict("list"),
    "object array": lambda f: f.to_numpy(object),
    "record array": lambda f: f.to_records(index=False),
    "tuples": lambda f: list(f.itertuples(index=False)),
}


@pytest.fixture(scope="module")
def model(model_path):
    return tomrt.load(model_path, "native")


@pytest.mark.parametrize("rows", [0, 1, 25, 600])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table(model, form, rows, monkeypatch):
    task = model["birds"]
    frame = samples.birds(600)[task.columns]
    expected = task.predict_proba(frame)[:rows]
    monkeypatch.setattr(predictor_of(task).reader, "_chunk_rows", 256)
    found = task.predict_proba(FORMS[form](frame[:rows]))
    assert found.shape == (rows, 3)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.astype(np.float32),
        lambda x: x.astype(np.int16),
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.float16),
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.broadcast_to(x, x.shape),
        np.ma.masked_array,
        np.ndarray.tolist,
        torch.tensor,
        lambda x: pd.DataFrame(x, columns=[f"x{i}" for i in range(9)]).iloc[:, ::-1],
    ],
)
@pytest.mark.parametrize("rows", [2, 100])
def test_every_form_of_array(model, form, rows):
    x = np.random.default_rng(0).integers(-2, 3, (rows, 9)).astype(float)
    found, expected = model["parts"].predict(form(x)), model["parts"].predict(x)
    np.testing.assert_array_equal(found["length"], expected["length"])


def test_answers_are_in_the_users_labels_and_units(model):
    birds, meters, parts = model.values()
    assert (birds.columns, birds.classes) == (list(BIRD), ["auk", "gull", "tern"])
    for row in (BIRD, pd.Series(BIRD), list(BIRD.values())):
        assert birds.predict(row).tolist() == ["gull"]
    assert meters.classes is None
    assert meters.predict(np.array([1e9 + 0.8, 0])) == pytest.approx([5e8 + 8], abs=0.5)
    assert parts.classes == {"passed": [0, 1]}
    row = np.array([2.0, 1, 0, 0, 0, 0, 0, 0, 0])
    assert parts.predict(row) == {"passed": [1], "length": pytest.approx([3], abs=0.7)}
    assert parts.predict_proba(row)["passed"].sum() == pytest.approx(1)


@pytest.mark.parametrize("missing", [None, np.nan, np.float32("nan"), pd.NA, "", "NA"])
@pytest.mark.parametrize("column", BIRD)
def test_a_missing_cell_is_unobserved(model, column, missing):
    cells = np.array([[25.0, 0, 4000, 1]])
    cells[0, list(BIRD).index(column)] = np.nan
    expected = predictor_of(model["birds"]).predictions(cells, 0)
    np.testing.assert_array_equal(model["birds"].predict_proba({**BIRD, column: missing}), expected)
    assert not np.array_equal(expected, model["birds"].predict_proba(BIRD))


@pytest.mark.parametrize("form", [list, pd.DataFrame])
def test_an_unseen_category_is_unobserved_with_one_counted_warning(model, form):
    with pytest.warns(tomrt.UnseenCategoryWarning, match="40 in 'island'") as caught:
        found = model["birds"].predict_proba(form([{**BIRD, "island": "East"}] * 40))
    assert [warning.filename for warning in caught] == [__file__]
    np.testing.assert_array_equal(found[:1], model["birds"].predict_proba({**BIRD, "island": None}))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"wing": 1}, "no column 'island', 'mass', 'ringed'"),
        ([BIRD, {"wing": 1}], "row 2: no column 'island'"),
        (pd.DataFrame([BIRD]).drop(columns="mass"), "no column 'mass'"),
        (pd.DataFrame([BIRD]).iloc[:, [0, 0, 1, 2, 3]], "more than one column is named 'wing'"),
        ([BIRD, {**BIRD, "mass": "heavy"}], "'mass', row 2: 'heavy' is not a finite number"),
        ({**BIRD, "mass": 10**400}, "'mass', row 1"),
        (pd.DataFrame([BIRD] * 50 + [{**BIRD, "wing": np.inf}]), "'wing', row 51: inf"),
        (pd.DataFrame([BIRD] * 50 + [{**BIRD, "wing": "wide"}]), "'wing', row 51: 'wide'"),
        (np.zeros((2, 3)), r"needs 4 cells, but the array's shape is \(2, 3\)"),
        ([[1, "South"]], "needs 4 cells, but row 1 has 2"),
        ({**BIRD, "wing": [1, 2]}, "differ in length"),
        ("birds.csv", "cannot read a str as a table"),
    ],
)
def test_bad_rows(model, rows, message):
    with pytest.raises(tomrt.TomrtError, match=message):
        model["birds"].predict(rows)


def test_a_model_is_a_mapping(model):
    assert list(model) == ["birds", "meters", "parts"]
    assert "fish" not in model
    with pytest.raises(tomrt.TomrtError, match=r"no task 'fish'\. Choose from 'birds'"):
        model["fish"]
    with pytest.raises(tomrt.TomrtError, match="predicts a number"):
        model["meters"].predict_proba([[0, 0]])


@pytest.mark.parametrize(
    ("labels", "cell", "code"),
    [
        *(((1, 2), cell, 0) for cell in (1, 1.0, "1", "1.0", " 01", np.int8(1), Decimal(1))),
        (("007", "7"), "007", 0),
        (("007", "7"), 7, 1),
        (("007", "7"), 7.0, UNSEEN),
        (("aa", "Aa"), "Aa", 1),
        (("aa", "Aa"), "AA", UNSEEN),
        (("DE", "NA"), "NA", 1),
        ((False, True), "TRUE", 1),
        (("caf\u00e9",), "CAFE\u0301", 0),
        (("=1",), "'=1", 0),
    ],
)
def test_labels_match_as_written_and_else_loosely(labels, cell, code):
    assert LabelCodes(labels).code(cell) == code


cell_text = st.one_of(
    st.floats().map(str),
    st.sampled_from(["", "NA", " ? ", "-", "+3", "1_0", "0x1", "1e999", "Infinity", ".5", "5."]),
    st.text("01.e-+ x", max_size=4),
)


@given(st.lists(cell_text, max_size=4))
def test_a_column_of_text_parses_as_its_cells_do(texts):
    expected = [np.inf if (number := to_number(text)) is None else number for text in texts]
    found = try_numbers(pa.array(texts, pa.string()))
    np.testing.assert_array_equal(np.where(np.isinf(found), np.inf, found), expected)


any_cell = st.one_of(
    st.none(), st.floats(), st.integers(), st.booleans(), st.sampled_from(["v1", "3"])
)


@given(st.fixed_dictionaries({"c0": any_cell, "c1": st.sampled_from(["v0", "v1", None, np.nan])}))
def test_the_record_reader_matches_its_twin_or_declines(record):
    reader = RowReader(samples.schema_of([0, 2], [2]))
    cells = reader.at_once(record)
    if cells is None:
        assert isinstance(record["c0"], str) or np.isinf(record["c0"])
    else:
        np.testing.assert_array_equal(cells, [reader._record(record, 0, RowCounts())])  # noqa: SLF001


def test_memory_beyond_the_output_is_flat(model, monkeypatch):
    task = model["meters"]
    monkeypatch.setattr(predictor_of(task).reader, "_chunk_rows", 1_000)
    rows = np.zeros((100_000, 2), dtype=np.int32)
    task.predict(rows[:2_000])
    tracemalloc.start()
    found = task.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < found.nbytes + 100_000
