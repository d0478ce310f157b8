import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tomrt
from tests import samples
from tests.forecast.panel import LATER, PAST
from tomrt.modelfile.reader import read_model
from tomrt.training import Table, add

FIRST, SECOND, THIRD = LATER[:3]


def after(path, *files):
    task = tomrt.load(path, "native", 1)["sales"]
    for rows in files:
        task.learn(rows)
    return task


def test_learning_beats_a_snapshot_and_the_last_value_and_covers(sales_path):
    task, fixed = after(sales_path), after(sales_path)
    errors, covered, last = [], [], PAST.sold[-len(FIRST) :].to_numpy()
    for week in LATER:
        found = task.predict(week), fixed.predict(week), last
        errors.append([np.mean((each - week.sold) ** 2) for each in found])
        low, _, high = task.predict_quantiles(week).T
        covered.append(week.sold.between(low, high))
        task.learn(week)
        last = week.sold.to_numpy()
    ours, snapshot, naive = np.sqrt(np.mean(errors, axis=0))
    assert ours < 0.9 * snapshot and ours < 0.7 * naive
    assert 0.84 < np.mean(covered) < 0.96


@pytest.mark.filterwarnings("ignore:.*far from")
@given(st.integers(0, 99), st.integers(1, 9))
def test_rows_come_in_any_order_and_in_any_files(sales_path, seed, files):
    rows = pd.concat(LATER[:5]).sample(frac=1, random_state=seed)
    shuffled = after(sales_path, *(rows[start::files] for start in range(files)))
    np.testing.assert_array_equal(
        shuffled.predict_quantiles(LATER[6]),
        after(sales_path, *LATER[:5]).predict_quantiles(LATER[6]),
    )


def test_the_same_file_twice_is_the_same_as_once_and_says_nothing(sales_path):
    task = after(sales_path, FIRST)
    once = task.predict_quantiles(SECOND)
    with warnings.catch_warnings(action="error"):
        task.learn(FIRST)
    np.testing.assert_array_equal(task.predict_quantiles(SECOND), once)


def test_a_new_value_corrects_the_old_one_with_one_note(sales_path):
    task = after(sales_path, FIRST.assign(sold=FIRST.sold + 5 * (FIRST.index < 4)), SECOND)
    with pytest.warns(
        UserWarning, match="corrected .* by 4 rows: rows 1, 2, 3 and 1 more"
    ) as caught:
        task.learn(FIRST)
    assert len(caught) == 1
    np.testing.assert_array_equal(
        task.predict(THIRD), after(sales_path, FIRST, SECOND).predict(THIRD)
    )


def test_rows_from_before_the_window_are_skipped_and_counted(sales_path):
    task = after(sales_path)
    with pytest.warns(UserWarning, match="skipped 35 rows from before the last 112 periods"):
        task.learn(pd.concat([FIRST, FIRST.assign(date="2019-01-07")]))
    np.testing.assert_array_equal(task.predict(SECOND), after(sales_path, FIRST).predict(SECOND))


@pytest.mark.parametrize("year", ["2026", "2034", "2205"])
@pytest.mark.parametrize("rows", [[2], slice(None)], ids=["one row", "a whole week"])
def test_a_mistyped_year_is_named_and_the_real_weeks_are_learned(
    model, sales_path, year, rows, tmp_path
):
    slipped = FIRST.copy()
    slipped.loc[rows, "date"] = FIRST.date[0].replace("2025", year)
    with pytest.warns(UserWarning, match=r"set aside .* rows? [13]\b.*Check the year"):
        model["sales"].learn(slipped)
    model.save(tmp_path / "m.onnx")
    expected = after(sales_path, slipped[slipped.date == FIRST.date[0]], *LATER[1:-1])
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".*far from")
        found = after(tmp_path / "m.onnx", *LATER[1:-1]).predict(LATER[-1])
    np.testing.assert_array_equal(found, expected.predict(LATER[-1]))


@pytest.mark.filterwarnings("ignore:.*(set aside|far from)")
def test_after_a_long_break_the_third_week_brings_in_the_first_two(sales_path):
    weeks = [w.assign(date=pd.to_datetime(w.date) + pd.Timedelta(weeks=52)) for w in LATER[:4]]
    np.testing.assert_array_equal(
        after(sales_path, *weeks[:3]).predict(weeks[3]),
        after(sales_path, pd.concat(weeks[:3])).predict(weeks[3]),
    )
    assert (
        after(sales_path, *weeks[:3]).predict(weeks[3]) != after(sales_path).predict(weeks[3])
    ).all()


def test_a_week_of_returns_is_taken(sales_path):
    with warnings.catch_warnings(action="ignore"):
        found = after(
            sales_path, FIRST.assign(sold=np.where(FIRST.index == 3, -3, FIRST.sold)), SECOND
        )
    np.testing.assert_allclose(
        found.predict(THIRD), after(sales_path, FIRST, SECOND).predict(THIRD), rtol=0.25
    )


@pytest.mark.filterwarnings("error")
def test_a_row_with_no_target_is_skipped_and_can_come_later(sales_path):
    gaps = FIRST.assign(sold=FIRST.sold.where(FIRST.index > 4))
    np.testing.assert_array_equal(
        after(sales_path, gaps, FIRST[:5]).predict(SECOND), after(sales_path, FIRST).predict(SECOND)
    )


@pytest.mark.parametrize("factor", [10, 1_000, 1e12])
def test_a_mistyped_target_moves_little_and_is_named(sales_path, factor):
    slipped = FIRST.assign(sold=FIRST.sold * np.where(FIRST.index == 3, factor, 1))
    with pytest.warns(UserWarning, match=r"'sold' is far .* in 1 row, .* in row 4"):
        found = after(sales_path, slipped).predict(SECOND)
    np.testing.assert_allclose(found, after(sales_path, FIRST).predict(SECOND), rtol=0.2)


@pytest.mark.filterwarnings("ignore:.*far from")
@pytest.mark.parametrize("factor", [0.1, 3, 50])
def test_a_lasting_change_of_level_is_followed(sales_path, factor):
    changed = [w.assign(sold=(w.sold * np.where(w.index == 3, factor, 1)).round()) for w in LATER]
    found, usual = (after(sales_path, *weeks[:4]).predict(LATER[4]) for weeks in (changed, LATER))
    assert found[3] / usual[3] == pytest.approx(factor, rel=0.35, abs=0.1)


def test_an_unknown_member_gets_a_wide_interval_and_joins(model):
    task, new = model["sales"], [w[w.store == "store1"].assign(store="new") for w in LATER]
    with pytest.warns(tomrt.UnseenCategoryWarning):
        low, _, high = task.predict_quantiles((rows := pd.concat(LATER)).assign(store="new")).T
    assert rows.sold.between(low, high).mean() > 0.75
    task.learn(pd.concat(new[:6]))
    task.learn(pd.concat(LATER[:6]))
    assert task.members[-1] == "new/item7" and len(model) == 42
    np.testing.assert_allclose(task.predict(new[6]), task.predict(LATER[6][:7]), rtol=0.35)
    np.testing.assert_allclose(
        model["new/item1"].predict(new[6][:1]), task.predict(new[6][:1]), 1e-5
    )


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("sold", "many", "'sold', row 35"),
        ("date", None, "'date', row 35: it has no time"),
        ("price", "inf", "'price', row 35"),
        ("store", None, "'store', row 35"),
    ],
)
def test_a_call_is_all_or_nothing(model, column, cell, message):
    before, rows = model["sales"].predict(SECOND), FIRST.astype(str).astype(object)
    rows.loc[34, column] = cell
    with pytest.raises(tomrt.TomrtError, match=message):
        model["sales"].learn(rows)
    np.testing.assert_array_equal(model["sales"].predict(SECOND), before)


def test_threads_see_the_state_before_or_after(sales_path):
    task, twin, states = after(sales_path), after(sales_path), set()
    for week in LATER[:9]:
        states.add(twin.predict(LATER[-1]).tobytes())
        twin.learn(week)
    states.add(twin.predict(LATER[-1]).tobytes())
    with ThreadPoolExecutor(3) as pool:
        learning = pool.submit(lambda: [task.learn(week) for week in LATER[:9]])
        seen = set(pool.map(lambda _: task.predict(LATER[-1]).tobytes(), range(200)))
        learning.result()
    assert seen <= states and len(states) == 10


def test_saving_keeps_the_weights_the_size_and_the_record(model, own_path):
    before, size = read_model(own_path), own_path.stat().st_size
    model["sales"].learn(pd.concat(LATER[:-1]))
    model.save(own_path)
    saved, expected = read_model(own_path), model["sales"].predict(LATER[-1])
    assert saved.networks[0].equals(before.networks[0]) and saved.checksum != before.checksum
    assert saved.record.settings == before.record.settings
    assert saved.record.learned == {"sales": {"up_to": LATER[-2].date[0], "rows": 19 * 35}}
    assert (
        own_path.stat().st_size < size + 200
        and saved.families[0].shared.forecaster.member_bytes < 2_000
    )
    for copy in (tomrt.load(own_path, "native"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy["sales"].predict(LATER[-1]), expected)


def test_a_further_row_gets_a_wider_interval_and_a_learned_one_a_warning(model):
    widths = [
        np.ptp(model["sales"].predict_quantiles(FIRST.assign(date=w.date)), axis=1).sum()
        / model["sales"].predict(FIRST.assign(date=w.date)).sum()
        for w in (FIRST, LATER[3], LATER[15])
    ]
    assert widths == sorted(widths)
    with pytest.warns(UserWarning, match="no forecasts: 70") as caught:
        model["sales"].predict(pd.concat([PAST[-70:], FIRST]))
    assert len(caught) == 1


def test_learning_needs_no_pytorch(own_path, tmp_path):
    FIRST.to_csv(tmp_path / "week.csv", index=False)
    code = "import sys; sys.modules['torch'] = None; from tomrt.cli import main; main()"
    out = samples.python(code, "learn", own_path, tmp_path / "week.csv", "-o", own_path)
    assert f"learned 35 rows, up to {FIRST.date[0]}" in out


def test_a_model_with_no_time_says_what_to_do(model_path):
    with pytest.raises(tomrt.TomrtError, match="--time-column"):
        tomrt.load(model_path)["birds"].learn(samples.birds(3))


def test_add_corrects_the_past_and_warns_of_far_fewer_rows(sales_path, family):
    def added(rows):
        table = Table("sales", rows, "sold", task_column=["store", "item"])
        return add(sales_path, table, progress=False)["sales"].predict(FIRST)

    np.testing.assert_allclose(added(PAST), after(sales_path).predict(FIRST), rtol=1e-4)
    with pytest.warns(UserWarning, match="far fewer rows.*`tomrt learn`"):
        added(PAST[-35:])
    with pytest.warns(UserWarning, match="5 in place of 25.*--time-column"):
        add(family, Table("c0", samples.clinic(0, 5), ["risk", "stay"]), progress=False)
