import numpy as np
import pandas as pd
import pytest

import tomrt
from tests.samples import dataset
from tomrt.training import Table, fit
from tomrt.training.data.family_rows import prepare_family
from tomrt.training.data.stacking import stacked

DAYS = pd.date_range("2024-01-01", periods=40, freq="5D").repeat(5)
FRAME = pd.DataFrame({"day": DAYS, "site": np.arange(200) % 20, "y": np.arange(200) / 2})
FRAME = FRAME.sample(frac=1, random_state=0)


def held_out(frame, **options):
    found = dataset(frame, **options)
    return FRAME.iloc[found.origins[len(found.train) :]]


@pytest.mark.parametrize(
    "day", [FRAME.day, FRAME.day.dt.strftime("%d/%m/%Y"), FRAME.day.dt.day_of_year]
)
def test_the_latest_rows_are_held_out(day):
    assert sorted(held_out(FRAME.assign(day=day), validate_after="day").day) == list(DAYS[-30:])


def test_whole_groups_are_held_out_even_of_a_dropped_column():
    assert held_out(FRAME, validate_by="site", drop="site").site.value_counts().tolist() == [10] * 3


def test_a_family_holds_out_its_latest_rows():
    table = Table("t", FRAME, "y", task_column="site", validate_after="day")
    found = prepare_family(stacked("t", [table]), {}, 0)
    assert sorted(FRAME.day.iloc[found.origins[len(found.train) :]]) == list(DAYS[-30:])


def test_the_score_on_later_rows_shows_what_a_random_split_hides():
    tables = Table("t", FRAME, "y", validate_after="day"), Table("t", FRAME, "y")
    later, random = (fit(t, steps=100, width=16, progress=False).summary.scores[0] for t in tables)
    assert later.score > 1.5 * random.score


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validate_after": "day", "validate_by": "site"}, "choose one of"),
        ({"validate_after": "word"}, "needs dates or numbers"),
        ({"validate_by": "word"}, "has one group"),
        ({"validate_by": "nothing"}, "no column 'nothing'"),
    ],
)
def test_a_column_that_cannot_split_the_rows_is_refused(options, message):
    with pytest.raises(tomrt.TomrtError, match=message):
        dataset(FRAME.assign(word="a"), **options)
