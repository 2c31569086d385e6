"""Peaks from a library's counters, against a model that sees every change."""

from hypothesis import given
from hypothesis import strategies as st

from memviz.capture import polling
from memviz.capture.budget import Budget
from memviz.capture.polling import Level, Meter, Poll

STEPS = st.lists(st.integers(-50, 50) | st.sampled_from(["poll", "reset peak", "reset totals"]))


@given(before=st.lists(st.integers(-50, 50)), steps=STEPS)
def test_the_true_peak_is_between_the_highest_seen_and_the_ceiling(before, steps):
    level = peak = gained = rises = 0

    def change(by):
        nonlocal level, peak, gained, rises
        level = max(level + by, 0)
        peak, gained, rises = max(peak, level), gained + max(by, 0), rises + (by > 0)

    def poll():
        return Poll(*[Level(level, peak, gained)] * 3, {"allocations": rises})

    for by in before:
        change(by)
    meter, true_peak, true_count, peak_before = Meter(poll()), level, 0, peak
    for step in [*steps, "poll"]:
        if isinstance(step, int):
            change(step)
            true_peak, true_count = max(true_peak, level), true_count + (step > 0)
            continue
        meter.take(poll())
        if step == "reset peak":
            peak = level
            meter.peaks_were_reset()
        elif step == "reset totals":
            gained = rises = 0
            meter.totals_were_reset()
    assert meter.in_use.highest <= true_peak <= meter.in_use.ceiling
    assert meter.counts["allocations"] == true_count
    if true_peak > peak_before:
        assert meter.in_use.highest == meter.in_use.ceiling


def test_work_within_a_budget_takes_its_share_of_the_time(monkeypatch):
    clock, worked = [0.0], 0
    monkeypatch.setattr(polling.time, "monotonic", lambda: clock[0])
    budget = Budget(0.05, 1.0)
    while clock[0] < 1000:
        clock[0] += 0.25
        if budget.allows():
            with budget.spending():
                clock[0] += 0.2
                worked += 0.2
    assert 50 <= worked <= 51.3
