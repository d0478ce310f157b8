import numpy as np
import pytest

from tomrt.training.loop import schedule
from tomrt.training.paper.plateau import Plateau


@pytest.mark.parametrize(
    ("limit", "steps", "cut_short"), [(101, 100, False), (40, 40, True), (0.5, 1, True)]
)
def test_a_time_limit_shortens_the_schedule_only_if_it_must(limit, steps, cut_short):
    run, seen = schedule.Cosine(100, limit, iter(range(1_000)).__next__), []
    while run.progress < 1:
        run.advance()
        seen.append(run.progress)
    assert (run.step, run.cut_short) == (steps, cut_short)
    assert np.diff(seen).max(initial=0) < 0.05


def test_the_papers_schedule_halves_five_times_and_then_stops():
    schedule, rates = Plateau(10, 20, 5, 1, None, None), []
    while schedule.progress < 1:
        rates.append(schedule.rate())
        if schedule.advance():
            schedule.is_best(1.0)
    assert schedule.step == 10 * (1 + 6 * 20)
    assert sorted(set(rates)) == [2.0**-k for k in range(5, -1, -1)]
