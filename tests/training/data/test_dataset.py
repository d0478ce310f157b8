"""How a table's columns and targets are read for training."""

import numpy as np
import pandas as pd
import pytest

from tests.samples import dataset
from tomrt.schema.fields import Category, Number
from tomrt.training import Table, fit


@pytest.mark.parametrize(
    ("values", "options", "labels"),
    [
        (["1", "2"], {}, (1, 2)),
        (["007", "12", "9"], {}, ("007", "12", "9")),
        (["1.0", "2.0"], {}, (1.0, 2.0)),
        (["e\u0301", "\u00e9", "a"], {}, ("a", "\u00e9")),
        (["True", "False"], {}, (False, True)),
        (["NA", "DE", ""], {}, ("DE", "NA")),
        (["yes", "no", "NA"], {}, ("no", "yes")),
        (list(range(26)), {}, tuple(range(26))),
        ([0.5, 1.5, 2.5], {}, None),
        (list(range(0, 90, 3)), {}, None),
        ([1, 2, 3], {"regression": "y"}, None),
        ([0.5, 1.5, 2.5], {"classification": True}, (0.5, 1.5, 2.5)),
    ],
)
def test_a_target_is_a_class_or_a_number(values, options, labels):
    y = values * 6
    (target,) = dataset({"x": list(range(len(y))), "y": y}, **options).schema.targets
    assert repr(getattr(target, "labels", None)) == repr(labels)


def test_columns_are_numbers_categories_or_left_out_with_a_note():
    frame = pd.DataFrame(
        {
            "Unnamed: 0": range(40),
            "power": ["?", *map(str, range(90, 51, -1))],
            "doors": ["2", "4", "5+", "4"] * 10,
            "zip": [10, 20] * 20,
            "name": [f"car {i}" for i in range(40)],
            "empty": None,
            "y": [None, *"ab" * 19, "a"],
        }
    )
    found = dataset(frame, categorical="zip")
    kinds = {column.name: type(column) for column in found.schema.columns}
    assert kinds == {"power": Number, "doors": Category, "zip": Category}
    for expected in ("column 1", "'name'", "'empty'", "skipped 1 rows"):
        assert expected in " ".join(found.notes)


def test_every_class_keeps_a_training_row():
    found = dataset({"x": range(30), "y": [*"abcdefghij", *"z" * 20]})
    assert len(set(found.train.targets[:, 0])) == 11
    assert len(found.validation) == 4


def test_codes_that_differ_in_case_stay_apart_and_a_flag_keeps_words_apart():
    def classes(labels, **options):
        table = Table("t", {"x": np.arange(12) % 5, "y": labels * 4}, "y", **options)
        return fit([table], steps=1, width=4, progress=False)["t"].classes

    assert classes(["Aa", "aa", "AA"]) == ["AA", "Aa", "aa"]
    assert classes(["Polish", "polish", "x"]) == ["Polish", "x"]
    assert classes(["Polish", "polish", "x"], exact_labels="y") == ["Polish", "polish", "x"]
