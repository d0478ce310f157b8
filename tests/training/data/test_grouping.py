"""Which tables are a family, and how theirs are stacked into one."""

import numpy as np
import pandas as pd
import pytest

import tomrt
from tests.samples import clinic
from tomrt.family.naming import task_names
from tomrt.schema.fields import Category, Number
from tomrt.training import Table
from tomrt.training.data.family_rows import moments_of, prepare_family
from tomrt.training.data.grouping import family_groups
from tomrt.training.data.stacking import stacked


def grouped(*headers, **options):
    """Each header ends with its target."""
    names = [header.split() for header in headers]
    tables = [
        Table(str(i), dict.fromkeys(own, ()), own[-1], **options) for i, own in enumerate(names)
    ]
    return {g.name: "".join(t.name for t in g.tables) for g in family_groups(tables, "matching")}


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (["age dose y", "DOSE Age Y"], {"y": "01"}),
        (["age dose y", "age dose z"], {}),
        (["age dose ward y", "age dose own y", "petal sepal y"], {"y": "01"}),
        (["age dose y", "age ward y"], {}),
        (["age dose y", "age ward y", "dose ward y"], {"y": "012"}),
        (["x1 x2 X_3 y", "x1 x2 X_3 y", "column1 column2 y", "column1 column2 y"], {}),
        (["x1 x2 age y", "x1 x2 age y"], {}),
        (["lag1 lag2 y", "lag1 lag2 y"], {"y": "01"}),
        (["age dose y", "petal sepal y", "age dose y", "petal sepal y"], {"y": "02", "y_2": "13"}),
    ],
)
def test_tables_that_match_by_name_are_a_family(headers, expected):
    assert grouped(*headers) == expected


def test_the_user_settles_it():
    assert grouped("x1 y", "x1 z", family="f") == {"f": "01"}
    assert grouped("age y", "age y", family=False) == {}
    assert grouped("age shop y", "age shop y", task_column="shop") == {"0": "0", "1": "1"}


def prepared(*frames, target="risk", **options):
    tables = [Table(f"t{i}", frame, target, **options) for i, frame in enumerate(frames)]
    return prepare_family(stacked("f", tables), {}, 0)


def test_kinds_and_categories_are_decided_over_the_whole_family():
    first, second = (clinic(i, 200).assign(children=[0, 1, 2, 1] * 50) for i in (0, 1))
    second = second.assign(
        children=["3+", *second.children[1:]], ward="north", risk="low", id=range(200)
    )
    data = prepared(first.assign(id=range(200), ward=first.ward.astype("category")), second)
    fields = {field.name: field for field in data.schema.columns}
    assert fields["children"] == Category("children", ("0", "1", "2", "3+"))
    assert fields["ward"].labels == ("east", "north", "west") and "id" not in fields
    assert isinstance(fields["age"], Number) and data.schema.targets[0].size == 2


def test_a_bad_cell_is_reported_by_its_own_table_and_row():
    frame = clinic(1).assign(split=["test"] * 5 + ["train"] * 20).astype({"age": object})
    frame.loc[2, "age"], frame.loc[7, "age"] = "never read", "old"
    with pytest.raises(tomrt.TomrtError, match=r"^t1: column 'age', row 8: 'old'"):
        prepared(clinic(0).assign(split="train"), frame, split_column="split")


def test_labels_in_one_table_and_measurements_in_another_are_refused():
    with pytest.raises(tomrt.TomrtError, match="'dose' holds numbers in 't0' and labels in 't1'"):
        prepared(clinic(0), clinic(1).assign(dose="plenty"))


@pytest.mark.parametrize("labels", [[7, 8], [7.0, 8.0], ["7", " 8"], pd.Categorical([7, 8])])
def test_a_task_columns_labels_name_the_members(labels):
    frame = clinic(0, 20).assign(shop=pd.Series(labels).repeat(10).values)
    data = prepared(frame, task_column="shop")
    assert data.long.labels == ["7", "8"] and np.bincount(data.whole.members).tolist() == [10, 10]
    assert "shop" not in [column.name for column in data.schema.columns]


def test_long_tables_of_one_family_may_share_members():
    january, february = (
        clinic(0, 4).assign(shop=list("aabb")),
        clinic(1, 4).assign(shop=list("cbba")),
    )
    data = prepared(january, february.iloc[:, ::-1], task_column="shop")
    assert data.long.labels == list("abc") and data.long.members.tolist() == [
        0,
        0,
        1,
        1,
        2,
        1,
        1,
        0,
    ]
    with pytest.raises(tomrt.TomrtError, match="t1: another table has rows of 'b' too"):
        prepared(january, february.drop(columns="age"), task_column="shop")


def test_a_row_must_name_its_task_unless_it_has_no_target():
    frame = clinic(0, 4).assign(shop=["a", None, None, "b"], risk=["high", None, "low", "low"])
    with pytest.raises(tomrt.TomrtError, match="t0: column 'shop', row 3: it names no task"):
        prepared(frame, task_column="shop")


def test_a_column_that_holds_each_tables_name_is_the_task_column():
    assert prepared(*(clinic(i).assign(site=f"t{i}") for i in range(3))).long.task_column == "site"


def test_a_label_that_is_taken_gets_its_familys_name():
    assert task_names("f", ["a", "b", "f", "f.c"], {"a"}) == ["f.a", "b", "f.f", "f.f.c"]


def test_other_units_are_noticed_and_undone():
    frames = [clinic(i, 200) for i in range(4)]
    frames[3] = frames[3].assign(age=12 * frames[3].age + 1e9)
    data = prepared(*frames, frames[3][:1])
    moments = moments_of(data.long, data.schema)
    assert [name for name in moments if moments[name].differ()] == ["age"]
    factors, _ = moments["age"].units(*moments["age"].usual())
    np.testing.assert_allclose(factors, [1, 1, 1, 1 / 12, 1 / 12], rtol=0.2)
