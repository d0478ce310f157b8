import numpy as np
import pandas as pd

from tests import samples
from tests.samples import dataset

RNG = np.random.default_rng


def test_the_summary_names_what_was_dropped_and_what_gives_the_target_away():
    frame = samples.birds().sort_values("species", ignore_index=True)
    frame.loc[0, "species"] = "dodo"
    frame = frame.assign(
        n=np.arange(1, 301),
        bird_id=RNG(0).permutation(9_000)[:300],
        day=RNG(0).permutation(300),
        site="north",
        version=3,
        seen=np.where(frame.wing > 25, 1, np.nan),
        latin=frame.species.str.upper(),
    )
    found = dataset(frame, "species")
    kept = ["wing", "island", "mass", "ringed", "day", "seen", "latin"]
    assert [column.name for column in found.schema.columns] == kept
    expected = [
        "under 5 rows of 'dodo'",
        "'n'",
        "'bird_id'",
        "'site'",
        "'version'",
        "'latin' gives",
    ]
    assert all(words in note for words, note in zip(expected, found.notes, strict=True))
    assert len(dataset(frame, "species", numeric="bird_id").schema.columns) == len(kept) + 1


def test_a_copy_of_a_numeric_target_is_named_and_a_good_predictor_is_not():
    y = RNG(0).lognormal(size=400)
    frame = pd.DataFrame(
        {"cents": (100 * y).round(), "near": y + RNG(1).normal(0, 0.4, 400), "y": y}
    )
    assert [note.split()[:2] for note in dataset(frame).notes] == [["'cents'", "gives"]]
