"""Training a family, and its life afterwards."""

import numpy as np
import pandas as pd
import pytest

import tomrt
from benchmarks.accuracy import tiny_tables
from benchmarks.families import unrelated_tables
from tests import samples
from tests.samples import clinic, model_of
from tomrt.demo.simulation import simulated_shops
from tomrt.export import to_onnx
from tomrt.training import Table, add, fit, remove
from tomrt.training.data import holdout
from tomrt.training.results.trained import contents_of

TARGETS = ["risk", "stay"]
TEST = {**samples.clinics(30, seed=1), "birds": samples.birds(30)}
QUICK = {"steps": 4, "width": 16, "progress": False}


def unexplained(task, frame, target="stay"):
    found = task.predict(frame)
    found = found[target] if isinstance(found, dict) else found
    return np.mean((found - frame[target]) ** 2) / frame[target].var()


def check_others_are_identical(before, after, changed):
    old, new = (model_of(contents_of(model), "native") for model in (before, after))
    kept = {name: frame for name, frame in TEST.items() if name not in changed}
    mixed = samples.stacked({name: frame for name, frame in kept.items() if name != "birds"})
    for name, frame in {**kept, "risk_stay": mixed}.items():
        np.testing.assert_equal(new[name].predict(frame), old[name].predict(frame))
        np.testing.assert_equal(new[name].predict_proba(frame), old[name].predict_proba(frame))


def test_the_summary_says_what_was_shared_and_what_it_gained(family):
    text = str(family.summary)
    assert "risk_stay: a family of 12 tasks, as their columns match" in text
    assert "each task has its own scale for 'stay'" in text and "sharing gained" in text
    assert [(s.task, s.target) for s in family.summary.scores][5:7] == [
        ("c2", "risk"),
        ("c2", "Stay"),
    ]


def test_tables_that_match_but_cannot_be_stacked_are_trained_apart():
    tables = [
        Table("a", clinic(0), "stay"),
        Table("b", clinic(1).assign(dose=["x", "y"] * 12 + ["z"]), "stay"),
    ]
    model = fit(tables, **QUICK)
    assert not model.families and "trained 'a', 'b' apart: 'dose' holds" in str(model.summary)


def test_a_long_table_is_a_family_unless_told_otherwise():
    sales, returns = simulated_shops(3, 10), simulated_shops(4, 10, seed=1)
    tables = [
        Table(name, t, "sold", task_column="shop")
        for name, t in [("sales", sales), ("returns", returns)]
    ]
    model = fit(tables, **QUICK)
    assert model.families == ["sales", "returns"]
    assert model["returns"].members == ["returns.shop1", "returns.shop2", "returns.shop3", "shop4"]
    first = returns.slice(0, 10)
    np.testing.assert_allclose(
        model["returns"].predict(first), model["returns.shop1"].predict(first)
    )
    apart = fit([Table("sales", sales, "sold", task_column="shop", family=False)], **QUICK)
    assert (list(apart), apart.families) == (["shop1", "shop2", "shop3"], [])
    with pytest.raises(tomrt.TomrtError, match=r"a family does not take .*--autoencode"):
        fit(tables, autoencode=True)
    assert not fit(
        [Table(str(i), clinic(i), "stay") for i in (0, 1)], autoencode=True, **QUICK
    ).families


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["opposite signs", "other units", "unrelated classes"])
def test_sharing_names_but_not_rules_does_not_hurt(kind):
    together, apart = (
        unrelated_tables.mean_skill(kind, 3, 120, each, 0, steps=200, width=64)
        for each in (True, False)
    )
    assert together > apart - 1


@pytest.mark.filterwarnings("ignore::tomrt.UnseenCategoryWarning")
def test_the_members_past_the_limit_join_and_the_summary_stays_short(monkeypatch):
    monkeypatch.setattr(holdout, "MOST_TRAINED_MEMBERS", 30)
    frame = simulated_shops(300, 30).to_pandas()
    model = fit(
        [Table("sales", frame[::2], "sold", task_column="shop")],
        steps=150,
        width=48,
        progress=False,
    )
    assert len(model) == 300 and len(str(model.summary).splitlines()) < 12
    count, together, alone = model.summary.families[0].sharing
    assert count == 20 and together > alone
    test = frame[1::2]
    assert unexplained(model["sales"], test, "sold") < 0.6 * unexplained(
        model["sales"], test.assign(shop=None), "sold"
    )


def test_a_family_resumes_from_its_checkpoint_to_the_same_model(tmp_path):
    tables = [Table(str(i), clinic(i, 12), "stay") for i in range(3)]
    settings = {**QUICK, "steps": 100, "checkpoint": tmp_path / "saved"}
    unbroken = fit(tables, **settings)
    max((tmp_path / "saved").iterdir()).unlink()
    np.testing.assert_array_equal(
        samples.weights(fit(tables, **settings)), samples.weights(unbroken)
    )


def test_members_join_from_their_own_rows_and_no_other_answer_changes(family, tmp_path):
    new = {
        "few": clinic(24, 8).rename(columns=str.upper),
        "hours": clinic(21, 30).assign(
            stay=lambda f: 24 * f.stay, age=lambda f: 12 * f.age, note="x"
        ),
        "one": clinic(20, 1).drop(columns="dose"),
    }
    grown = add(
        family, [Table(name, frame, TARGETS) for name, frame in new.items()], progress=False
    )
    assert grown["risk_stay"].members[-3:] == list(new) and grown["one"].columns == ["age", "ward"]
    assert (
        unexplained(grown["few"], clinic(24, 200, seed=1).rename(columns=str.upper), "STAY") < 0.3
    )
    hours = clinic(21, 200, seed=1).assign(stay=lambda f: 24 * f.stay, age=lambda f: 12 * f.age)
    assert unexplained(grown["hours"], hours) < 0.3
    assert "left out 'note'" in str(grown.summary)
    check_others_are_identical(family, grown, ())
    to_onnx(grown, tmp_path / "m.onnx")
    assert list(tomrt.load(tmp_path / "m.onnx")) == list(grown)


def test_a_new_member_finds_its_level_beside_a_single_initial_one():
    model = fit(
        [Table("first", clinic(0, 60), "stay", family="f")], steps=100, width=32, progress=False
    )
    grown = add(model, Table("second", clinic(2, 20), "stay"), progress=False)
    assert unexplained(grown["second"], clinic(2, 200, seed=1)) < 0.5


def test_a_long_table_refreshes_known_members_and_adds_the_others(family):
    rows = pd.concat([clinic(4).assign(site="C0"), clinic(3).assign(site="new")])
    grown = add(family, Table("week", rows, TARGETS, task_column="site"), progress=False)
    assert list(grown) == [*family, "new"]
    moved = clinic(4, 200, seed=1)
    assert unexplained(grown["c0"], moved) < 0.3 < 1 < unexplained(family["c0"], moved)
    check_others_are_identical(family, grown, ["c0"])


def test_a_table_with_a_new_class_or_other_rules_stays_apart_unless_it_must_join(family):
    dire, frame = clinic(0).replace("high", "dire"), clinic(0, 200)
    other = frame.assign(
        stay=10 + 4 * np.cos(2 * frame.dose), risk=np.where(abs(frame.age - 50) > 7, "high", "low")
    )
    tables = [
        Table("dire", dire, TARGETS),
        Table("other", other, TARGETS),
        Table("alike", frame, TARGETS),
    ]
    grown = add(family, tables, steps=4, progress=False)
    assert grown["risk_stay"].members == [*family["risk_stay"].members, "alike"]
    assert "other: it has the columns of 'risk_stay' but follows other rules" in str(grown.summary)
    with pytest.raises(tomrt.TomrtError, match="new: target 'risk' has the new classes 'dire'"):
        add(family, Table("new", dire, TARGETS, family="risk_stay"))
    forced = add(family, Table("new", other, TARGETS, family="risk_stay"), progress=False)
    assert "the family fits 'new' poorly" in str(forced.summary)


def test_other_tables_become_lone_tasks_or_a_new_family(family):
    shops = Table("sales", simulated_shops(3, 10), "sold", task_column="shop")
    apart = Table("apart", clinic(0), TARGETS, family=False)
    grown = add(family, [shops, apart], steps=4, progress=False)
    assert grown.families == ["risk_stay", "sales"] and list(grown)[:2] == ["birds", "apart"]
    check_others_are_identical(family, grown, ())


def test_a_known_task_is_replaced_only_if_asked(family):
    for name in ("birds", "c0"):
        table = Table(name, samples.linked(), "y", family=False)
        with pytest.raises(tomrt.TomrtError, match="--replace"):
            add(family, table)
        grown = add(family, table, replace=True, steps=4, progress=False)
        assert sorted(grown) == sorted(family) and grown[name].targets == ["y"]
        check_others_are_identical(family, grown, [name])


def test_removing_leaves_nothing_of_a_task_in_the_file_and_changes_no_answer(family, tmp_path):
    smaller = remove(family, ["c4", "c2", "birds"])
    check_others_are_identical(family, smaller, ["c4", "c2", "birds"])
    to_onnx(smaller, tmp_path / "m.onnx")
    data, (old,) = (tmp_path / "m.onnx").read_bytes(), contents_of(family).families
    assert old.contexts[0].tobytes() in data and old.contexts[4].tobytes() not in data
    assert not any(word in data for word in (b'"c4"', b'"AGE"', b"species"))
    assert list(remove(family, "risk_stay")) == ["birds"]
    assert add(smaller, Table("birds", samples.birds(), "species"), steps=4, progress=False)[
        "birds"
    ]
    with pytest.raises(tomrt.TomrtError, match="no task"):
        remove(family, ["risk_stay", "birds"])
    with pytest.raises(tomrt.TomrtError, match="no task 'c99'"):
        remove(family, "c99")


def test_a_lone_task_is_removed_with_its_variables():
    trained = fit(samples.tables(), preset="shared", **QUICK)
    smaller = remove(trained, "birds")
    (before,), (after,) = (contents_of(model).networks for model in (trained, smaller))
    assert len(before.weights["embeddings"]) - len(after.weights["embeddings"]) == 10
    old, new = (model_of(contents_of(model), "native") for model in (trained, smaller))
    for table in samples.tables()[1:]:
        np.testing.assert_equal(
            new[table.name].predict(table.frame), old[table.name].predict(table.frame)
        )


@pytest.mark.slow
def test_a_trial_chooses_the_shared_preset_for_tiny_tables_of_one_structure():
    tables, tests = zip(*tiny_tables.as_tables(0)[9:63:2], strict=True)
    model = fit(tables, steps=600, progress=False)
    assert "chose --preset shared" in str(model.summary) and not model.families
    scores = [
        (model[t.name].predict(x) == x["label"]).mean() for t, x in zip(tables, tests, strict=True)
    ]
    assert np.mean(scores) > 0.8
