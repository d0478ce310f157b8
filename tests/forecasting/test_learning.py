import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tomrt
from tests import samples
from tests.forecasting.panel import LATER, PAST
from tomrt import modelfile
from tomrt.memory import LEVEL, Slot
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


@given(st.integers(0, 99), st.integers(1, 34))
def test_rows_come_in_any_order_and_a_period_in_several_files(sales_path, seed, cut):
    whole = pd.concat([FIRST, SECOND]).sample(frac=1, random_state=seed)
    parts = after(sales_path, FIRST[cut:], FIRST[:cut], SECOND)
    np.testing.assert_array_equal(after(sales_path, whole).predict(THIRD), parts.predict(THIRD))


def test_the_same_file_twice_is_the_same_as_once(model):
    model["sales"].learn(FIRST)
    once = model["sales"].predict_quantiles(SECOND)
    with pytest.warns(UserWarning, match="skipped 35 rows.*tomrt add") as caught:
        model["sales"].learn(FIRST.assign(sold=1))
    assert len(caught) == 1
    np.testing.assert_array_equal(model["sales"].predict_quantiles(SECOND), once)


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
    assert found[3] / usual[3] == pytest.approx(factor, rel=0.35)


@pytest.mark.filterwarnings("ignore:.*far from")
def test_the_level_before_a_change_is_kept_for_some_periods(model, tmp_path):
    def levels(weeks):
        for week in weeks:
            model["sales"].learn(week.assign(sold=week.sold * np.where(week.index == 3, 50, 1)))
        model.save(tmp_path / "learned.onnx")
        memory = modelfile.read(tmp_path / "learned.onnx").families[0].shared.memory
        own = memory.table[model["sales"].members.index("store1/item4"), memory.first_slot(0) :]
        return own[LEVEL], own[Slot.OLD_LEVEL]

    before, old = levels([])
    assert old == before
    level, old = levels(LATER[:4])
    assert level > 20 * before and old == pytest.approx(before, rel=0.2)
    level, old = levels(LATER[4:12])
    assert old == level > 20 * before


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
        ("date", "2205-05-05", "'date', row 35: it is .* periods after"),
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
    before, size = modelfile.read(own_path), own_path.stat().st_size
    model["sales"].learn(pd.concat(LATER[:-1]))
    model.save(own_path)
    saved, expected = modelfile.read(own_path), model["sales"].predict(LATER[-1])
    assert saved.networks[0].equals(before.networks[0]) and saved.checksum != before.checksum
    assert saved.record.settings == before.record.settings
    assert saved.record.learned == {"sales": {"up_to": LATER[-2].date[0], "rows": 19 * 35}}
    assert own_path.stat().st_size < size + 200 and saved.families[0].shared.memory.slots < 256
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
