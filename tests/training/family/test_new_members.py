"""A new member's rows are read as carefully as those that the family was trained on."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import tomrt
from tomrt.cells.labels import UNSEEN, LabelCodes
from tomrt.modelfile import changes
from tomrt.training import Table, add, fit, remove
from tomrt.training.family import joining

SHOPS = ["1.1", "1.2", "7", "008", "North"]


def shop(name, size=1.0, rows=40):
    rng = np.random.default_rng(list(name.encode()))
    dates = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(365, size=rows), "D")
    price = rng.uniform(2, 4, rows).round(2)
    sold = size * (160 - 15 * price + 30 * (dates.month > 6) + rng.normal(0, 2, rows))
    return pd.DataFrame(
        {"shop": name, "date": dates.strftime("%m/%d/%Y"), "price": price, "sold": sold}
    )


def table(rows, **options):
    return Table("sales", rows, "sold", task_column="shop", **options)


@pytest.fixture(scope="module")
def model():
    return fit([table(pd.concat(map(shop, SHOPS)))], steps=150, width=16, progress=False)


def added(model, rows, **options):
    grown = add(model, table(rows, **options), progress=False)
    return grown, " ".join(grown.summary.notes)


@pytest.mark.parametrize("factor", [10, 1e4, -100])
def test_one_mistyped_target_is_named_and_moves_little(model, factor):
    rows = shop("new")
    slipped = rows.assign(sold=rows.sold * np.where(rows.index == 6, factor, 1))
    grown, notes = added(model, slipped)
    assert "in sales row 7" in notes
    moved = abs(grown["new"].predict(rows) / added(model, rows)[0]["new"].predict(rows) - 1)
    assert moved.max() < 0.07 and moved.mean() < 0.02


def test_so_is_one_in_training_where_members_have_their_own_scales():
    rows = pd.concat([shop(f"s{i}", 5.0**i) for i in range(5)], ignore_index=True)
    slipped = rows.assign(
        sold=rows.sold * np.where(rows.index == 3, 500, 1), w=(rows.index != 3) + 1e-6
    )
    trained = fit([table(slipped, weight_column="w")], steps=150, width=16, progress=False)
    assert "in sales row 4" in " ".join(trained.summary.notes)
    np.testing.assert_allclose(trained["sales"].predict(rows), rows.sold, rtol=0.25)


def test_the_flags_for_dates_and_missing_cells_hold(model):
    rows = shop("new")
    day_first = rows.assign(date=pd.to_datetime(rows.date).dt.strftime("%d/%m/%Y"))
    expected = added(model, rows)[0]["new"].predict(rows)
    np.testing.assert_array_equal(
        added(model, day_first, dates="dmy")[0]["new"].predict(rows), expected
    )
    grown, notes = added(model, rows, na=["-999", "3"])
    found = [grown["new"].predict(rows.assign(price=price)) for price in (-999, np.nan)]
    np.testing.assert_array_equal(*found)
    assert "'3' is a real value" in notes
    others = shop("7").assign(price=3.0)
    np.testing.assert_array_equal(grown["7"].predict(others), model["7"].predict(others))


@pytest.mark.parametrize(
    ("label", "member"),
    [
        ("1.10", None),
        ("007", None),
        ("8", "008"),
        ("7.0", "7"),
        (" NORTH", "North"),
        ("1.1", "1.1"),
    ],
)
def test_one_rule_says_which_member_a_label_is(model, label, member):
    rows = shop(label)
    grown, notes = added(model, rows)
    assert grown["sales"].members == SHOPS + [label] * (member is None)
    assert ("looks like another" in notes) == (member is None)
    lone = add(model, Table(label.strip(), rows.drop(columns="shop"), "sold"), progress=False)
    assert lone["sales"].members == grown["sales"].members
    for given in (rows, rows[:2], rows.to_dict("records"), rows.astype({"shop": "category"})):
        if member is None:
            with pytest.warns(tomrt.UnseenCategoryWarning):
                model["sales"].predict(given)
        else:
            np.testing.assert_allclose(
                model["sales"].predict(given)[0], model[member].predict(rows[:1]), 1e-5
            )


def test_text_keeps_its_zeros_and_a_number_has_none():
    codes = LabelCodes(["1.10", "007"], are_identifiers=True)
    assert [codes.code(cell) for cell in ("1.1", 1.1, "07", 7)] == [UNSEEN, 0, UNSEEN, 1]


def test_a_negative_target_changes_no_other_answer():
    def counts(name):
        return shop(name).assign(sold=lambda rows: (rows.price < 2.5) * 50.5 * (2.5 - rows.price))

    model = fit(
        [table(pd.concat(map(counts, SHOPS)))], steps=40, loss="squared-error", progress=False
    )
    rows = counts("new")
    rows.loc[0, "sold"] = -1
    grown, notes = added(model, rows)
    before = model["7"].predict(rows := rows.drop(columns="shop"))
    assert before.min() == 0 and "never predicts below 0" in notes
    np.testing.assert_array_equal(grown["7"].predict(rows), before)


@pytest.mark.parametrize("count", [1, 3, 40])
def test_an_empty_task_cell_is_counted(model, count):
    rows = shop("7")[:count].astype({"shop": object})
    rows.loc[0, "shop"] = None
    for given in (rows, rows.to_dict("records"), rows.fillna("")):
        with pytest.warns(tomrt.UnseenCategoryWarning, match="unknown tasks.*: 1$"):
            model["sales"].predict(given)


def test_too_many_members_are_refused_before_any_is_fitted(model, monkeypatch):
    monkeypatch.setattr(changes, "MAX_MEMBERS", 6)
    monkeypatch.delattr(joining.Joiner, "contexts")
    with pytest.raises(tomrt.TomrtError, match="at most"):
        added(model, pd.concat([shop("a"), shop("b")]))


def test_remove_says_that_a_namesake_stays(model):
    other = Table(
        "costs", pd.concat(map(shop, SHOPS[:2])), "price", task_column="shop", family="costs"
    )
    both = add(model, other, steps=4, progress=False)
    assert "'costs' still has 'costs.1.1'" in " ".join(remove(both, "1.1").summary.notes)


def test_a_teacher_gets_every_member_in_one_unit():
    seen = []

    class Spy(LinearRegression):
        def fit(self, x, y):
            seen.append(y.groupby(np.asarray(x.shop)).mean())
            return super().fit(x[["price"]], y)

        def predict(self, x):
            return super().predict(x[["price"]])

    rows = pd.concat([shop(name, 100 if name == "7" else 1) for name in SHOPS])
    trained = fit([table(rows)], teacher=Spy(), steps=100, width=16, progress=False)
    assert seen[0].max() < 1.5 * seen[0].min()
    assert trained["7"].predict(shop("7")).mean() == pytest.approx(13_000, rel=0.15)
